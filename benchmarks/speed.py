"""Off-policy training speed beside SB3 and SBX: environment, replay and update, on one core.

    pip install sbx-rl    # for this benchmark only; without it SBX's rows are left out
    python benchmarks/speed.py --out benchmarks/results/speed.json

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
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

ENV, OBSERVATIONS, ACTIONS, WIDTH = "HalfCheetah-v5", 17, 6, 256
BATCH, BUFFER, RANDOM_STEPS = 256, 100_000, 1000
PLAIN = dict(layer_norm=False, normalize_observations=False)
AS_TD3 = dict(n_steps=1, weight_std=0, target_policy_noise=0.2, policy_kwargs=PLAIN)


@dataclass(frozen=True)
class Contender:
    package: str
    algorithm: str
    options: dict[str, Any] = field(default_factory=dict)


CONTENDERS = {
    "SB3 TD3": Contender("stable_baselines3", "TD3"),
    "SBX TD3": Contender("sbx", "TD3"),
    "STD3 as TD3": Contender("sb3_gauss", "STD3", AS_TD3),
    "SB3 SAC": Contender("stable_baselines3", "SAC"),
    "SBX SAC": Contender("sbx", "SAC"),
    "VIREL as SAC": Contender("sb3_gauss", "VIREL", dict(n_steps=1, policy_delay=1, policy_kwargs=PLAIN)),
    **{name: Contender("sb3_gauss", name) for name in ("MPO", "VIREL", "STD3", "D2TD3", "NASTD3")},
    "STD3 as TD3, bfloat16": Contender("sb3_gauss", "STD3", dict(AS_TD3, precision="bfloat16")),
    "STD3 as TD3, 10 x batch": Contender("sb3_gauss", "STD3", dict(AS_TD3, batch_size=10 * BATCH)),
    "STD3 as TD3, 10 x buffer": Contender("sb3_gauss", "STD3", dict(AS_TD3, buffer_size=10 * BUFFER)),
}
RATIOS = [
    ("STD3 as TD3", "SB3 TD3"),
    ("STD3 as TD3", "SBX TD3"),
    ("VIREL as SAC", "SB3 SAC"),
    ("VIREL as SAC", "SBX SAC"),
    ("STD3 as TD3, bfloat16", "STD3 as TD3"),
]


def update_flops() -> dict[str, float]:
    """Return the operations in the matrix products of one update, counting none that can be left out."""
    hidden = WIDTH * WIDTH  # all counts are multiply-adds per row of the batch
    critic, critic_input = (OBSERVATIONS + ACTIONS + 1) * WIDTH + hidden, (OBSERVATIONS + ACTIONS) * WIDTH
    actor, actor_input = (OBSERVATIONS + ACTIONS) * WIDTH + hidden, OBSERVATIONS * WIDTH

    def trained(network: int, first_layer: int) -> int:
        return 3 * network - first_layer  # forward, and backward to weights and to all inputs but the observation

    def sampled(n: int) -> int:
        return OBSERVATIONS * WIDTH + n * (critic - OBSERVATIONS * WIDTH)

    delayed = trained(actor, actor_input) + 2 * critic - OBSERVATIONS * WIDTH
    td3 = actor + 2 * critic + 2 * trained(critic, critic_input) + delayed / 2
    gaussian = actor + ACTIONS * WIDTH
    mpo = 2 * gaussian + sampled(2) + sampled(10) + trained(critic, critic_input) + trained(gaussian, actor_input)
    return {"STD3 as TD3": 2 * BATCH * td3, "MPO": 2 * BATCH * mpo}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def fill(buffer: Any) -> None:
    """Repeat the stored transitions until the buffer is full, as it is for most of a long run."""
    stored = buffer.pos
    for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts"):
        array = getattr(buffer, name)
        for start in range(stored, len(array), stored):
            array[start : start + stored] = array[:stored]
    buffer.full = True


def train(contender: Contender, pipe: Connection) -> None:
    """Warm up, then train for each number of seconds that comes down the pipe."""
    import mujoco
    import numpy as np
    import torch
    from stable_baselines3.common.noise import NormalActionNoise

    mujoco.set_mju_user_warning(lambda message: None)
    torch.set_num_threads(1)
    options = dict(batch_size=BATCH, buffer_size=BUFFER, learning_starts=RANDOM_STEPS, seed=0, device="cpu")
    options |= contender.options
    options["policy_kwargs"] = dict(options.get("policy_kwargs", {}), net_arch=[WIDTH, WIDTH])
    if contender.algorithm == "TD3":  # ours explores by default
        options["action_noise"] = NormalActionNoise(np.zeros(ACTIONS), np.full(ACTIONS, 0.1))
    model = getattr(importlib.import_module(contender.package), contender.algorithm)("MlpPolicy", ENV, **options)
    fill(model.learn(RANDOM_STEPS).replay_buffer)

    def rate(steps: int) -> float:
        start = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        model.predict(model.observation_space.sample())  # JAX works asynchronously: wait for its last update
        return steps / (time.perf_counter() - start)

    warm_up = 40 / rate(40)
    speed = rate(10)
    pipe.send({"warm_up_seconds": warm_up, "megabytes_after_warm_up": peak_megabytes()})
    while seconds := pipe.recv():
        speed = rate(2 * max(round(seconds * speed / 2), 2))  # even, because the actor learns every second step
        pipe.send(speed)
    pipe.send({"megabytes": peak_megabytes(), "updates": model._n_updates})


def multiply(pipe: Connection) -> None:
    """Answer each request with the best float32 rate of a 256^3 product, in operations a second."""
    import timeit

    import torch

    torch.set_num_threads(1)
    x, weight, out = (torch.randn(WIDTH, WIDTH) for _ in range(3))
    ways = [lambda: torch.mm(x, weight, out=out), lambda: torch.nn.functional.linear(x, weight)]
    if torch.backends.mkldnn.is_available():
        ways.append(lambda: torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], ""))
    pipe.send({})
    while pipe.recv():
        pipe.send(max(2 * WIDTH**3 * 20 / min(timeit.repeat(way, number=20, repeat=3)) for way in ways))
    pipe.send({})


def measure(names: list[str], rounds: int, seconds: float) -> dict[str, dict[str, Any]]:
    context = multiprocessing.get_context("spawn")
    jobs = {name: (train, (CONTENDERS[name],)) for name in names} | {"product": (multiply, ())}
    pipes, results = {}, {}
    for name, (target, arguments) in jobs.items():
        print(f"warming up: {name}", flush=True)
        pipes[name], theirs = context.Pipe()
        context.Process(target=target, args=(*arguments, theirs), daemon=True).start()
        theirs.close()
        results[name] = {**pipes[name].recv(), "rates": []}
    for index in range(rounds):
        print(f"round {index + 1} of {rounds}", flush=True)
        for name, pipe in pipes.items():
            pipe.send(seconds)
            results[name]["rates"].append(round(pipe.recv(), 2))
    for name, pipe in pipes.items():
        pipe.send(0)
        results[name] |= pipe.recv()
    return results


def report(results: dict[str, dict[str, Any]]) -> dict[str, Any]:
    table = Table("contender", "steps/s", "warm-up s", "peak MB", "growth MB", "updates")
    for name, result in results.items():
        if name != "product":
            growth = result["megabytes"] - result["megabytes_after_warm_up"]
            figures = statistics.median(result["rates"]), result["warm_up_seconds"], result["megabytes"], growth
            table.add_row(name, *(f"{figure:.1f}" for figure in figures), str(result["updates"]))

    best = max(results["product"]["rates"])
    floors = {name: flops / best for name, flops in update_flops().items() if name in results}
    ratios = {
        f"{ours} / {theirs}": [a / b for a, b in zip(results[ours]["rates"], results[theirs]["rates"], strict=True)]
        for ours, theirs in RATIOS
        if ours in results and theirs in results
    } | {f"{name} / floor": [rate * floor for rate in results[name]["rates"]] for name, floor in floors.items()}
    quartiles = {name: [round(q, 3) for q in statistics.quantiles(values)] for name, values in ratios.items()}
    comparison = Table("ratio", "median", "quartiles")
    for name, (low, median, high) in quartiles.items():
        comparison.add_row(name, f"{median:.2f}", f"{low:.2f} to {high:.2f}")

    Console().print(table, comparison, f"Best matrix product: {best / 1e9:.0f} GFLOP/s.")
    for name, floor in floors.items():
        print(f"Floor of {name}: {floor * 1e3:.2f} ms an update.")
    return {"floor_seconds": floors, "ratio_quartiles": quartiles}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.8, help="of each contender's turn")
    parser.add_argument("--only", nargs="+", choices=list(CONTENDERS), metavar="NAME", help="run these contenders")
    parser.add_argument("--out", type=Path, help="write all measurements to this JSON file")
    args = parser.parse_args()
    if args.rounds < 2 or args.seconds <= 0:
        parser.error("Use at least 2 rounds, of more than 0 seconds.")

    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", JAX_PLATFORMS="cpu")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    names = [name for name in args.only or CONTENDERS if importlib.util.find_spec(CONTENDERS[name].package)]
    results = measure(names, args.rounds, args.seconds)
    summary = report(results)
    if args.out:
        from sb3_gauss.compare.machine import machine

        record = machine() | summary | {"contenders": results}
        if importlib.util.find_spec("sbx"):
            record["versions"] |= {name: importlib.metadata.version(name) for name in ("sbx-rl", "jax")}
        args.out.write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
