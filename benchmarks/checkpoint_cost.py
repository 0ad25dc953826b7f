"""What the checkpoints of ``train --resume`` cost, with a full replay buffer of a million transitions.

    OMP_NUM_THREADS=1 python benchmarks/checkpoint_cost.py [--algo sac] [--env HalfCheetah-v5] [--folder DIR]

It trains with the algorithm's defaults and the default interval until ``--checkpoints`` are on the disk.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from rl_zoo3 import ALGOS

from sb3_gauss.compare.machine import machine
from sb3_gauss.zoo import register
from sb3_gauss.zoo.jobs.checkpoint import write_checkpoint
from sb3_gauss.zoo.jobs.checkpointer import Checkpointer


class Enough(Exception):
    """The last checkpoint is written."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--algo", default="sac", help="an off-policy algorithm")
    parser.add_argument("--env", default="HalfCheetah-v5")
    parser.add_argument("--checkpoints", type=int, default=2)
    parser.add_argument("--folder", default=".", help="a folder on the disk to measure")
    args = parser.parse_args()

    register()
    model = ALGOS[args.algo]("MlpPolicy", args.env, buffer_size=1_000_000, seed=0, device="cpu")
    buffer, rng = model.replay_buffer, np.random.default_rng(0)
    for array in (buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards):
        array[:] = rng.uniform(-1, 1, array.shape)
    buffer.full = True

    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        path, writes = Path(folder, "checkpoint.zip"), []

        def save() -> None:
            begin = time.perf_counter()
            write_checkpoint(path, model, {"complete": False})
            writes.append(time.perf_counter() - begin)
            if len(writes) == args.checkpoints:
                raise Enough

        start = time.perf_counter()
        try:
            model.learn(10**9, callback=Checkpointer(save, every=None))
        except Enough:
            training = time.perf_counter() - start - sum(writes)
        print(f"{args.algo} on {args.env}, {machine()['cpu']}: {model.num_timesteps} steps in {training:.0f} s")
        print(f"checkpoints of {path.stat().st_size / 1e6:.0f} MB took {', '.join(f'{t:.2f}' for t in writes)} s")
        print(f"cost: {sum(writes) / training:.2%} of the training time")


if __name__ == "__main__":
    main()
