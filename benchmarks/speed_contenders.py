"""Who takes part in ``speed.py``. In each group, the first contender is the baseline of the others."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Contender:
    package: str
    algorithm: str
    options: dict[str, Any] = field(default_factory=dict)
    n_envs: int = 1
    task: str = "robot"
    job: str = "learn"  # or "learn with a callback", "predict", "sample" or "clone"
    threads: int = 1
    variables: dict[str, str] = field(default_factory=dict)  # of the process's environment


def stock(algorithm: str, options: dict[str, Any] | None = None, **rest: Any) -> Contender:
    return Contender("stable_baselines3", algorithm, options or {}, **rest)


def ours(algorithm: str, options: dict[str, Any] | None = None, **rest: Any) -> Contender:
    return Contender("sb3_gauss", algorithm, {"compile": True, **(options or {})}, **rest)


def pair(algorithm: str, options: dict[str, Any] | None = None, **rest: Any) -> dict[str, Contender]:
    return {f"SB3 {algorithm}": stock(algorithm, options, **rest), algorithm: ours(algorithm, options, **rest)}


def networks(**options: Any) -> dict[str, Any]:
    return dict(policy_kwargs=options)


NO_COMPILER: dict[str, Any] = dict(options=dict(compile="auto"), variables=dict(CXX="no-compiler"))
# Our sizes, batch and delay, and as many updates at a time as make SBX fastest
SBX_AT_BEST = dict(networks(net_arch=dict(pi=[128, 128], qf=[256, 256])), batch_size=128, policy_delay=2)
SBX_AT_BEST |= dict(train_freq=16, gradient_steps=16)
SMALL, LARGE = networks(net_arch=[32, 32]), networks(net_arch=[512, 512])
FAMILIES = ("squashed", "clipped", "beta", "student_t")


def on_policy(n_envs: int) -> dict[str, Contender]:
    return {
        **pair("PPO", n_envs=n_envs),
        "PPO with a callback": ours("PPO", n_envs=n_envs, job="learn with a callback"),
        "PPO without a compiler": ours("PPO", n_envs=n_envs, **NO_COMPILER),
        "SB3 PPO with GaussPolicy": stock("PPO", dict(networks(compile=True), policy="GaussPolicy"), n_envs=n_envs),
        "SBX PPO": Contender("sbx", "PPO", networks(net_arch=[64, 64]), n_envs),
        "RLtools PPO": Contender("rltools", "PPO", {}, n_envs),
    }


SUITES: dict[str, dict[str, dict[str, Contender]]] = {
    "on_policy": {"1 environment": on_policy(1), "8 environments": on_policy(8)},
    "off_policy": {
        "1 environment": {
            **pair("SAC"),
            "SAC with a callback": ours("SAC", job="learn with a callback"),
            "SAC without a compiler": ours("SAC", **NO_COMPILER),
            'SAC with norm="batch"': ours("SAC", networks(norm="batch")),
            **{name: ours(name) for name in ("MPO", "VIREL", "TD3", "STD3", "D2TD3", "NASTD3")},
            "SBX SAC": Contender("sbx", "SAC"),
            "SBX SAC at its best": Contender("sbx", "SAC", SBX_AT_BEST),
        }
    },
    "paths": {
        "PPO, distributions": {
            "SB3 PPO": stock("PPO"),
            **{name: ours("PPO", networks(distribution=name)) for name in FAMILIES},
            "full covariance": ours("PPO", networks(covariance="full")),
        },
        "PPO, 512 x 512": pair("PPO", LARGE),
        "PPO, Dict": pair("PPO", task="keys"),
        "PPO, images": pair("PPO", dict(n_steps=256, n_epochs=4), task="images"),
        "PPO, VecNormalize": pair("PPO", task="normalized"),
        "PPO, 1,024 environments": pair("PPO", dict(n_steps=32, batch_size=4096), task="batched", n_envs=1024),
        "PPO, 2 threads": pair("PPO", threads=2),
        "SAC, 32 x 32": pair("SAC", SMALL),
        "SAC, 512 x 512": pair("SAC", LARGE),
        "SAC, Dict": pair("SAC", task="keys"),
        "SAC, images": pair("SAC", dict(buffer_size=2000), task="images"),
        "SAC, HER": pair("SAC", dict(replay_buffer_class="HerReplayBuffer"), task="goals"),
        "SAC, VecNormalize": pair("SAC", task="normalized"),
        "SAC, 1,024 environments": pair("SAC", task="batched", n_envs=1024),
        "SAC, 2 threads": pair("SAC", threads=2),
    },
    "calls": {
        f"{algorithm}{size}, {job}": pair(algorithm, options, job=job)
        for algorithm, job, size, options in [
            *((name, job, "", {}) for name in ("PPO", "SAC") for job in ("predict", "sample", "clone")),
            *((name, "predict", " 512 x 512", LARGE) for name in ("PPO", "SAC")),
        ]
    },
}
