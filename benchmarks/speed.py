"""Steps per second beside SB3, SBX and RLtools: environment, replay or rollout, and update, on one core.

    pip install sbx-rl rltools    # for this benchmark only; without them their rows are left out
    python benchmarks/speed.py off_policy --cold SAC --out benchmarks/results/speed_off_policy.json

Each contender has a process of its own, for its peak memory, and all are pinned to the same core. They take turns in
short rounds, so that a slow spell of the machine falls on all alike. A ratio is the median of the rounds' ratios.
A contender in ``--cold`` is also started from an empty cache, and its time is divided up. Needs Linux, and an
otherwise idle machine.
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
import warnings
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from speed_contenders import SUITES, Contender
from speed_jobs import JOBS, build, rltools_job


def megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def product_seconds(rows: int, inner: int, columns: int) -> float:
    """Return the time of one matrix product alone, by the faster of torch's two libraries."""
    import torch as th

    a, b = th.ones(rows, inner), th.ones(columns, inner)
    forms = (lambda: th.mm(a, b.t()), lambda: th.ops.mkldnn._linear_pointwise.default(a, b, None, "none", [], ""))
    return min(min(timeit.repeat(form, number=20, repeat=5)) / 20 for form in forms)


def floors(model: Any, work: Callable[[int], object], steps: int) -> dict[str, float]:
    """Return the microseconds of each step that no library can save: in the simulator, and in matrix products."""
    from torch import ops
    from torch.utils._python_dispatch import TorchDispatchMode

    shapes: Counter[tuple[int, ...]] = Counter()

    class CountProducts(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if operator in (ops.aten.mm.default, ops.aten.addmm.default):
                shapes[(*args[-2].shape, args[-1].shape[1])] += 1
            return operator(*args, **(kwargs or {}))

    model.compile = False  # nothing can see into compiled code
    with CountProducts():
        work(steps)
    products = 1e6 * sum(count * product_seconds(*shape) for shape, count in shapes.items())
    env = model.env.envs[0].unwrapped
    actions = [env.action_space.sample() for _ in range(1000)]
    start = time.perf_counter()
    for action in actions:
        env.step(action)
    return {"simulator_us": round((time.perf_counter() - start) * 1e3, 1), "products_us": round(products / steps, 1)}


def compete(contender: Contender, args: argparse.Namespace, variables: dict[str, str], pipe: Connection) -> None:
    """Warm up, then work for each number of seconds that comes down the pipe."""
    os.environ.update(variables)
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(contender.threads)))
    if args.device == "cpu":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-contender.threads :])
    import mujoco

    mujoco.set_mju_user_warning(lambda message: None)
    warnings.simplefilter("ignore")
    start, model = time.perf_counter(), None
    if contender.package == "rltools":
        unit, work = rltools_job(contender)
    else:
        model = build(contender, args.device)
        start = time.perf_counter()
        unit, work = JOBS[contender.job](model, contender)

    def rate(steps: int) -> float:
        start = time.perf_counter()
        work(steps)
        return steps / (time.perf_counter() - start)

    work(2 * unit)
    warm_up, speed = time.perf_counter() - start, rate(unit)
    pipe.send({"warm_up_seconds": round(max(warm_up - 2 * unit / speed, 0), 1)})
    while seconds := pipe.recv():
        speed = rate(unit * max(round(seconds * speed / unit), 1))
        pipe.send(speed)
    in_depth, soak = pipe.recv()
    result: dict[str, Any] = {"megabytes": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)}
    if contender.package == "sb3_gauss" and contender.job.startswith("learn"):
        result["path"] = model._trainer.path
        if soak:
            before = megabytes()
            work(soak)
            result["growth_megabytes"] = round(megabytes() - before, 1)
        if in_depth:
            result |= floors(model, work, unit)
    pipe.send(result)


def start(contender: Contender, args: argparse.Namespace, **variables: str) -> tuple[Connection, dict[str, Any]]:
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    context.Process(target=compete, args=(contender, args, contender.variables | variables, theirs)).start()
    theirs.close()
    return pipe, pipe.recv()


def measure(contenders: dict[str, Contender], args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    pipes, results = {}, {}
    for name, contender in contenders.items():
        results[name] = {"rates": []}
        if name in args.cold:
            with tempfile.TemporaryDirectory() as cache:  # torch caches in both
                pipe, first = start(contender, args, TMPDIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
                pipe.send(0)
                pipe.send((False, 0))
                results[name] |= {"cold_seconds": first["warm_up_seconds"], "cold_megabytes": pipe.recv()["megabytes"]}
        pipes[name], first = start(contender, args)
        results[name] |= first
    for _ in range(args.rounds):
        for name, pipe in pipes.items():
            pipe.send(args.seconds)
            results[name]["rates"].append(round(pipe.recv(), 2))
    baseline = next(iter(results.values()))["rates"]
    for name, pipe in pipes.items():
        pipe.send(0)
        pipe.send((name in args.cold, args.soak if name in args.cold else 0))
        ratios = [rate / other for rate, other in zip(results[name]["rates"], baseline, strict=True)]
        results[name] |= pipe.recv() | {"ratio_quartiles": [round(q, 2) for q in statistics.quantiles(ratios)]}
    return results


def report(title: str, results: dict[str, dict[str, Any]]) -> None:
    columns = "contender", "steps/s", "ratio (quartiles)", "cold s", "warm s", "peak MB", "growth MB", "path"
    table = Table(*columns, "simulator", "products", title=title)
    for name, result in results.items():
        rate, (low, median, high) = statistics.median(result["rates"]), result["ratio_quartiles"]
        others = (
            result.get(x, "") for x in ("cold_seconds", "warm_up_seconds", "megabytes", "growth_megabytes", "path")
        )
        shares = (f"{result[x] * rate / 1e6:.0%}" if x in result else "" for x in ("simulator_us", "products_us"))
        table.add_row(name, f"{rate:.0f}", f"{median} ({low} to {high})", *map(str, others), *shares)
    Console(width=150).print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each contender's turn")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="run these groups or contenders")
    parser.add_argument("--cold", nargs="+", default=[], metavar="NAME", help="also time these in depth")
    parser.add_argument("--soak", type=int, default=0, metavar="STEPS", help="measure their memory's growth over these")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, help="write all measurements to this JSON file")
    args = parser.parse_args()
    groups = SUITES[args.suite]
    names = {*groups, *(name for group in groups.values() for name in group)}
    if args.rounds < 2 or args.seconds <= 0:
        parser.error("Use at least 2 rounds, of more than 0 seconds.")
    if unknown := {*args.only, *args.cold} - names:
        parser.error(f"There is no group or contender {unknown.pop()!r}. Use some of: {sorted(names)}.")

    os.environ["JAX_PLATFORMS"] = args.device
    results = {}
    try:
        for title, group in groups.items():
            chosen = {name: x for name, x in group.items() if not args.only or {title, name} & set(args.only)}
            if chosen := {name: x for name, x in chosen.items() if importlib.util.find_spec(x.package)}:
                results[title] = measure(chosen, args)
                report(title, results[title])
    finally:
        for process in multiprocessing.active_children():  # after a failure, the others would wait for ever
            process.kill()
    if args.out:
        import torch

        from sb3_gauss.compare.machine import machine

        record = machine() | {"device": "cpu" if args.device == "cpu" else torch.cuda.get_device_name()}
        peers = {"sbx-rl": "sbx", "jax": "jax", "rltools": "rltools"}
        record["versions"] |= {x: importlib.metadata.version(x) for x in peers if importlib.util.find_spec(peers[x])}
        args.out.write_text(json.dumps(record | {"groups": results}) + "\n")


if __name__ == "__main__":
    main()
