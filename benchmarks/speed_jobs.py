"""What a contender of ``speed.py`` does. Each builder returns its unit of steps, and a function that makes so many."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from speed_contenders import Contender

BUFFER, RANDOM_STEPS, ROLLOUT, ROWS = 100_000, 1024, 2048, 12_800
Job = tuple[int, Callable[[int], object]]


def rltools_job(contender: Contender) -> Job:
    """RLtools must not share a process with torch. It gets SB3's rollout, epochs, batch and sizes."""
    import gymnasium as gym
    import rltools

    sizes = dict(N_ENVIRONMENTS=contender.n_envs, ON_POLICY_RUNNER_STEPS_PER_ENV=ROLLOUT // contender.n_envs)
    name = f"speed_{contender.n_envs}"
    options = dict(sizes, interface_name=name, enable_evaluation=False, TOTAL_STEP_LIMIT=10**9)
    state = rltools.PPO(lambda: gym.make("HalfCheetah-v5"), **options).State(0)
    return ROLLOUT, lambda steps: [state.step() for _ in range(steps // ROLLOUT)]


def build(contender: Contender, device: str) -> Any:
    """Return the contender's model, ready for its first update."""
    import stable_baselines3
    from speed_tasks import TASKS

    import sb3_gauss

    algorithm = getattr(importlib.import_module(contender.package), contender.algorithm)
    policy = {"keys": "MultiInputPolicy", "goals": "MultiInputPolicy", "images": "CnnPolicy"}.get(contender.task)
    options = dict(policy=policy or "MlpPolicy", env=TASKS[contender.task](contender.n_envs), seed=0, device=device)
    classes = dict(GaussPolicy=sb3_gauss.GaussPolicy, HerReplayBuffer=stable_baselines3.HerReplayBuffer)
    options |= {name: classes.get(x, x) if isinstance(x, str) else x for name, x in contender.options.items()}
    if contender.job in ("predict", "sample", "clone") and "compile" in options:
        options["compile"] = False
    if contender.algorithm == "PPO":
        return algorithm(**{"n_steps": max(ROLLOUT // contender.n_envs, 1), **options})
    model = algorithm(**{"buffer_size": BUFFER, "learning_starts": RANDOM_STEPS, **options}).learn(RANDOM_STEPS)
    if contender.task == "robot":  # repeat the transitions until the buffer is full, as it is for most of a long run
        buffer = model.replay_buffer
        for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts"):
            array = getattr(buffer, name)
            array[:] = np.resize(array[: buffer.pos], array.shape)
        buffer.full = True
        if contender.package == "sb3_gauss":
            model.policy.observe(buffer.observations[:, 0])
    return model


def learn_job(model: Any, contender: Contender) -> Job:
    callback = (lambda *_: True) if contender.job == "learn with a callback" else None
    sample = model.observation_space.sample()

    def learn(steps: int) -> None:
        model.learn(steps, callback, reset_num_timesteps=False)
        model.predict(sample)  # JAX and CUDA work asynchronously: wait for the last update

    if contender.options.get("compile") == "auto":  # a long run is planned, and stopped at once
        model.learn(10**6, lambda *_: False, reset_num_timesteps=False)
    per_env = model.n_steps if contender.algorithm == "PPO" else 2 if contender.task == "images" else 16
    return per_env * contender.n_envs, learn


def predict_job(model: Any, contender: Contender) -> Job:
    observation, deterministic = model.env.reset()[0], contender.job == "predict"
    model.learn(1, reset_num_timesteps=False)  # so that the normaliser is in use
    return 100, lambda steps: [model.predict(observation, deterministic=deterministic) for _ in range(steps)]


def clone_job(model: Any, contender: Contender) -> Job:
    """SB3 cannot clone, so its policy gets the shortest loop of least squares that a user could write."""
    import torch

    from sb3_gauss.imitation import Demonstrations, clone

    observations = np.random.default_rng(0).normal(size=(ROWS, 17)).astype(np.float32)
    actions = np.tanh(observations[:, :6])
    if contender.package == "sb3_gauss":
        data = Demonstrations(observations, actions)
        return ROWS, lambda steps: clone(model, data, steps // ROWS, held_out=0, progress_bar=False)
    optimizer = torch.optim.Adam(model.policy.parameters())

    def fit(steps: int) -> None:
        for _ in range(steps // ROWS):
            for rows in np.random.permutation(ROWS).reshape(-1, 256):
                optimizer.zero_grad()
                found = model.policy._predict(torch.as_tensor(observations[rows]), deterministic=True)
                torch.nn.functional.mse_loss(found, torch.as_tensor(actions[rows])).backward()
                optimizer.step()

    return ROWS, fit


JOBS = {"learn": learn_job, "learn with a callback": learn_job, "predict": predict_job, "sample": predict_job}
JOBS["clone"] = clone_job
