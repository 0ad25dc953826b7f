"""Steps per second of PPO with GaussPolicy and with stock MlpPolicy, all else at its default, on one thread.

    python benchmarks/on_policy_speed.py --out benchmarks/results/on_policy_speed.json

The two take turns, one rollout and its update each. The ratio is the median of the rounds' ratios.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import torch
from stable_baselines3 import PPO

from sb3_gauss import GaussPolicy
from sb3_gauss.compare.machine import machine


def rate(model: PPO) -> float:
    start = time.perf_counter()
    model.learn(model.n_steps, reset_num_timesteps=False)
    return round(model.n_steps / (time.perf_counter() - start), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--out", type=Path, help="write all measurements to this JSON file")
    args = parser.parse_args()
    if args.rounds < 2:
        parser.error("Use at least 2 rounds.")

    torch.set_num_threads(1)
    models = [PPO(policy, "HalfCheetah-v5", seed=0, device="cpu").learn(1) for policy in ("MlpPolicy", GaussPolicy)]
    stock, gauss = zip(*([rate(model) for model in models] for _ in range(args.rounds)), strict=True)
    low, median, high = statistics.quantiles(ours / theirs for ours, theirs in zip(gauss, stock, strict=True))
    print(f"MlpPolicy {statistics.median(stock):.0f} steps/s, GaussPolicy {statistics.median(gauss):.0f} steps/s")
    print(f"ratio {median:.2f} (quartiles {low:.2f} to {high:.2f})")
    if args.out:
        args.out.write_text(json.dumps(machine() | {"MlpPolicy": stock, "GaussPolicy": gauss}) + "\n")


if __name__ == "__main__":
    main()
