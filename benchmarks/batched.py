"""Steps per second on batched simulators: our PPO against SB3's, with the same settings and widths.

    python benchmarks/batched.py --out benchmarks/results/batched.json

SB3's PPO takes no VectorEnv. It is timed as its users run it, on ``make_vec_env``, and also on the batch through our
adapter, which leaves only the difference between the algorithms. EnvPool's tasks run if ``envpool`` is installed.
The first rollout and update are not timed, and so neither is compiling.
"""

import argparse
import importlib.util
import json
import time
from pathlib import Path

import gymnasium as gym
import stable_baselines3 as sb3
import torch as th
from stable_baselines3.common.env_util import make_vec_env

import sb3_gauss
from sb3_gauss.compare.machine import machine


def speeds(algorithm, env, rollouts, **kwargs):
    """Return steps per second of wall time and of CPU time, at 24 steps, 5 epochs and 4 minibatches."""
    rows = 24 * env.num_envs
    model = algorithm("MlpPolicy", env, n_steps=24, batch_size=rows // 4, n_epochs=5, seed=0, device="cpu", **kwargs)
    model.learn(rows)  # to warm up
    wall, cpu = time.perf_counter(), time.process_time()
    model.learn(rollouts * rows, reset_num_timesteps=False)
    result = rollouts * rows / (time.perf_counter() - wall), rollouts * rows / (time.process_time() - cpu)
    model.env.close()
    return result


def compare(task, n_envs, make_batch, rollouts):
    ours = speeds(sb3_gauss.PPO, make_batch(), rollouts, compile=True)
    rows = {
        "sb3_gauss.PPO": ours,
        "sb3_gauss.PPO, not compiled": speeds(sb3_gauss.PPO, make_batch(), rollouts, compile=False),
        "SB3, make_vec_env": speeds(sb3.PPO, make_vec_env(task, n_envs), rollouts),
        "SB3, our adapter": speeds(sb3.PPO, sb3_gauss.VectorEnvAdapter(make_batch()), rollouts),
    }
    for name, (wall, cpu) in rows.items():
        ratios = f"{ours[0] / wall:.2f} | {ours[1] / cpu:.2f}"
        print(f"| {task} | {n_envs} | {name} | {wall:,.0f} | {cpu:,.0f} | {ratios} |", flush=True)
    return [
        dict(task=task, n_envs=n_envs, trainer=name, steps_per_second=round(wall), steps_per_cpu_second=round(cpu))
        for name, (wall, cpu) in rows.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=2, help="how many are timed")
    parser.add_argument("--mujoco", nargs="*", default=["Walker2d-v5"], help="EnvPool's tasks")
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    th.set_num_threads(1)
    print("| task | environments | trainer | steps/s | steps per CPU second | ours / this | in CPU time |")
    print("|---|---|---|---|---|---|---|")
    runs = compare("CartPole-v1", 4096, lambda: gym.make_vec("CartPole-v1", 4096), args.rollouts)
    if importlib.util.find_spec("envpool") is None:
        print("envpool is not installed, so its tasks are left out.")
    else:
        import envpool

        for task in args.mujoco:
            runs += compare(task, 64, lambda task=task: envpool.make_gymnasium(task, num_envs=64), 3 * args.rollouts)
    if args.out:
        args.out.write_text(json.dumps(machine() | {"runs": runs}) + "\n")


if __name__ == "__main__":
    main()
