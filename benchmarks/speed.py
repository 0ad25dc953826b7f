"""The speed of whole training beside SB3 and SBX: environment, replay or rollout, and update, on one core.

    pip install sbx-rl    # for this benchmark only; without it SBX's rows are left out
    python benchmarks/speed.py off_policy --cold --out benchmarks/results/speed_off_policy.json

Each contender has a process of its own, for its peak memory, and all are pinned to the same core. They take turns in
short rounds, so that a slow spell of the machine falls on all alike. A ratio is the median of the rounds' ratios.
Needs Linux, and an otherwise idle machine.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
import timeit
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

BUFFER, RANDOM_STEPS, ROLLOUT = 100_000, 1000, 2048
OURS = ("MPO", "VIREL", "STD3", "D2TD3", "NASTD3")


@dataclass(frozen=True)
class Contender:
    package: str
    algorithm: str
    options: dict[str, Any] = field(default_factory=dict)
    n_envs: int = 1


def ours(algorithm: str, compile: bool = True, n_envs: int = 1, **options: Any) -> Contender:
    return Contender("sb3_gauss", algorithm, dict(options, compile=compile), n_envs)


WIDE = dict(net_arch=[256, 256])
AS_TD3 = dict(n_steps=1, weight_std=0, target_policy_noise=0.2, batch_size=256, actor_averaging=0)
AS_TD3["policy_kwargs"] = dict(WIDE, norm=None, n_atoms=None, normalize_observations=False)
AS_STOCK = dict(learning_rate=3e-4, gae_lambda=0.95, normalize_returns=False, separate_clipping=False)
AS_STOCK["policy_kwargs"] = dict(preset="stock")
N_ENVS = (1, 8)
#: By suite: the contenders, and the pairs whose ratio is reported.
SUITES: dict[str, tuple[dict[str, Contender], list[tuple[str, str]]]] = {
    "off_policy": (
        {
            "SB3 TD3": Contender("stable_baselines3", "TD3", dict(policy_kwargs=WIDE)),
            "SBX TD3": Contender("sbx", "TD3", dict(policy_kwargs=WIDE)),
            "STD3 as TD3": ours("STD3", **AS_TD3),
            "STD3 as TD3, uncompiled": ours("STD3", False, **AS_TD3),
            "STD3 as TD3, bfloat16": ours("STD3", **AS_TD3, precision="bfloat16"),
            "SB3 SAC": Contender("stable_baselines3", "SAC"),
            "SAC, bfloat16": ours("SAC", precision="bfloat16"),
            **{name: ours(name) for name in ("SAC", *OURS)},
        },
        [
            ("STD3 as TD3", "SB3 TD3"),
            ("STD3 as TD3", "SBX TD3"),
            ("STD3 as TD3, uncompiled", "SB3 TD3"),
            ("STD3 as TD3, bfloat16", "SB3 TD3"),
            *((name, "SB3 SAC") for name in ("SAC", "SAC, bfloat16", *OURS)),
        ],
    ),
    "on_policy": (
        {
            "SB3 PPO with GaussPolicy": Contender("stable_baselines3", "PPO", dict(policy="GaussPolicy")),
            **{f"SB3 PPO x{n}": Contender("stable_baselines3", "PPO", {}, n) for n in N_ENVS},
            **{
                f"SBX PPO x{n}": Contender("sbx", "PPO", dict(policy_kwargs=dict(net_arch=[64, 64])), n) for n in N_ENVS
            },
            **{f"PPO x{n}": ours("PPO", True, n, **AS_STOCK) for n in N_ENVS},
            **{f"PPO x{n}, uncompiled": ours("PPO", False, n, **AS_STOCK) for n in N_ENVS},
        },
        [
            ("SB3 PPO with GaussPolicy", "SB3 PPO x1"),
            *((f"PPO x{n}", f"{other} PPO x{n}") for n in N_ENVS for other in ("SB3", "SBX")),
            *((f"PPO x{n}, uncompiled", f"SB3 PPO x{n}") for n in N_ENVS),
        ],
    ),
}


def build(contender: Contender, args: argparse.Namespace) -> Any:
    """Return the contender's model, ready for its first update."""
    import mujoco
    import numpy as np
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    mujoco.set_mju_user_warning(lambda message: None)
    torch.set_num_threads(1)
    algorithm = getattr(importlib.import_module(contender.package), contender.algorithm)
    env = make_vec_env(args.env, contender.n_envs, seed=0)
    options = {"policy": "MlpPolicy", "env": env, "seed": 0, "device": args.device, **contender.options}
    if options["policy"] == "GaussPolicy":
        options["policy"] = importlib.import_module("sb3_gauss").GaussPolicy
    if contender.algorithm == "PPO":
        return algorithm(**options, n_steps=ROLLOUT // contender.n_envs)
    if contender.algorithm == "TD3":  # ours explores by default
        options["action_noise"] = NormalActionNoise(np.zeros(env.action_space.shape), np.array(0.1))
    model = algorithm(**options, buffer_size=BUFFER, learning_starts=RANDOM_STEPS).learn(RANDOM_STEPS)
    buffer = model.replay_buffer  # repeat its transitions until it is full, as it is for most of a long run
    for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts"):
        array = getattr(buffer, name)
        array[:] = np.resize(array[:RANDOM_STEPS], array.shape)
    buffer.full = True
    return model


def train(contender: Contender, args: argparse.Namespace, pipe: Connection) -> None:
    """Warm up, then train for each number of seconds that comes down the pipe."""
    model = build(contender, args)
    unit = ROLLOUT if contender.algorithm == "PPO" else 2  # an actor may learn only every second step

    def rate(steps: int) -> float:
        start = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        model.predict(model.observation_space.sample())  # JAX and CUDA work asynchronously: wait for the last update
        return steps / (time.perf_counter() - start)

    first = max(unit, 40)
    warm_up, speed = first / rate(first), rate(first)
    pipe.send({"warm_up_seconds": round(warm_up - first / speed, 1)})
    while seconds := pipe.recv():
        speed = rate(unit * max(round(seconds * speed / unit), 1))
        pipe.send(speed)
    assert getattr(model, "compiled", False) == contender.options.get("compile", False)
    pipe.send({"megabytes": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)})


def start(contender: Contender, args: argparse.Namespace) -> tuple[Connection, dict[str, Any]]:
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    context.Process(target=train, args=(contender, args, theirs)).start()
    theirs.close()
    return pipe, pipe.recv()


def measure(contenders: dict[str, Contender], args: argparse.Namespace, scratch: str) -> dict[str, dict[str, Any]]:
    pipes, results = {}, {}
    for index, (name, contender) in enumerate(contenders.items()):
        print(f"warming up: {name}", flush=True)
        results[name] = {"rates": []}
        if args.cold and contender.options.get("compile"):
            cache = Path(scratch, str(index))
            cache.mkdir()
            os.environ.update(TMPDIR=str(cache), TORCHINDUCTOR_CACHE_DIR=str(cache))  # torch caches in both
            pipe, first = start(contender, args)
            results[name]["cold_seconds"] = first["warm_up_seconds"]
            pipe.send(0)
            results[name]["cold_megabytes"] = pipe.recv()["megabytes"]
        pipes[name], first = start(contender, args)
        results[name] |= first
    for index in range(args.rounds):
        print(f"round {index + 1} of {args.rounds}", flush=True)
        for name, pipe in pipes.items():
            pipe.send(args.seconds)
            results[name]["rates"].append(round(pipe.recv(), 2))
    for name, pipe in pipes.items():
        pipe.send(0)
        results[name] |= pipe.recv()
    return results


def floors(env_id: str) -> dict[str, float]:
    """Return the microseconds of what no library can save: a step of the simulator, and a 256^3 product in torch."""
    import gymnasium as gym
    import torch

    env, x = gym.make(env_id).unwrapped, torch.randn(256, 256)
    env.reset(seed=0)
    actions = iter([env.action_space.sample() for _ in range(5000)])
    work = {"simulator_step": lambda: env.step(next(actions)), "product": lambda: x @ x}
    return {name: round(min(timeit.repeat(job, number=1000, repeat=5)) * 1e3, 1) for name, job in work.items()}


def report(results: dict[str, dict[str, Any]], pairs: list[tuple[str, str]]) -> dict[str, list[float]]:
    table = Table("contender", "steps/s", "warm-up s", "cold s", "peak MB")
    for name, result in results.items():
        figures = result["warm_up_seconds"], result.get("cold_seconds", ""), result["megabytes"]
        table.add_row(name, f"{statistics.median(result['rates']):.0f}", *map(str, figures))
    quartiles, comparison = {}, Table("ratio", "median", "quartiles")
    for first, second in pairs:
        if first in results and second in results:
            ratios = [a / b for a, b in zip(results[first]["rates"], results[second]["rates"], strict=True)]
            low, median, high = quartiles[f"{first} / {second}"] = [round(q, 3) for q in statistics.quantiles(ratios)]
            comparison.add_row(f"{first} / {second}", f"{median:.2f}", f"{low:.2f} to {high:.2f}")
    Console().print(table, comparison)
    return quartiles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.8, help="of each contender's turn")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run these contenders")
    parser.add_argument("--skip", nargs="+", default=[], metavar="NAME", help="leave these contenders out")
    parser.add_argument("--cold", action="store_true", help="also time each compile with an empty cache")
    parser.add_argument("--env", default="HalfCheetah-v5")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, help="write all measurements to this JSON file")
    args = parser.parse_args()
    contenders, pairs = SUITES[args.suite]
    if args.rounds < 2 or args.seconds <= 0:
        parser.error("Use at least 2 rounds, of more than 0 seconds.")
    if unknown := {*(args.only or ()), *args.skip} - set(contenders):
        parser.error(f"There is no contender {unknown.pop()!r}. Use some of: {list(contenders)}.")

    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", JAX_PLATFORMS=args.device)
    if args.device == "cpu":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    contenders = {
        name: contender
        for name, contender in contenders.items()
        if name in (args.only or contenders) and name not in args.skip
        if importlib.util.find_spec(contender.package)
    }
    try:
        with tempfile.TemporaryDirectory() as scratch:
            results = measure(contenders, args, scratch)
    finally:
        for process in multiprocessing.active_children():  # after a failure, the others would wait for ever
            process.kill()
    record = {"ratio_quartiles": report(results, pairs), "microseconds": floors(args.env)}
    print("Microseconds:", record["microseconds"])
    if args.out:
        import torch

        from sb3_gauss.compare.machine import machine

        device = "cpu" if args.device == "cpu" else torch.cuda.get_device_name()
        record = machine() | {"env": args.env, "device": device} | record | {"contenders": results}
        if any(contender.package == "sbx" for contender in contenders.values()):
            record["versions"] |= {name: importlib.metadata.version(name) for name in ("sbx-rl", "jax")}
        args.out.write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
