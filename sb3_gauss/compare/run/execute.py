"""Do the runs of a study that its output folder does not have yet."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from sb3_gauss.checks import check_device
from sb3_gauss.compare import pooling
from sb3_gauss.compare.defaults import in_effect
from sb3_gauss.compare.folder import Folder
from sb3_gauss.compare.run.executors import DaskCluster, Executor, LocalPool
from sb3_gauss.compare.run.plan import Run, plan
from sb3_gauss.compare.run.preflight import check_metrics, check_setup
from sb3_gauss.compare.run.progress import Display
from sb3_gauss.compare.study import Study
from sb3_gauss.storage.locks import locked


def execute(study: Study, out: Path, *, jobs: int | None = None, scheduler: str | None = None) -> int:
    """Do the runs of ``study`` that have no score in ``out``. Return how many of them failed."""
    runs, _ = _prepare(study, out, scheduler)
    timeout = study.stall_timeout
    executor: Executor = DaskCluster(scheduler, timeout) if scheduler else LocalPool(jobs, timeout)
    with closing(executor), locked(out):
        folder, waiting = _open(study, runs, out)  # read the folder again, now that it is locked
        folder.save_plan()
        display = Display([run.key for run in waiting], executor.slots())
        with display.bar:
            for run, outcome in executor.map(waiting, lambda run, share: display.advanced(run.key, share)):
                defaults = in_effect(run.setup.defaults, run.setup.hyperparams)
                origin = {"config": run.setup.config, "defaults": defaults, "source": run.setup.source}
                folder.save_run(run.key, origin | outcome.result, outcome.files, add=run.trained is not None)
                display.finished(run.key, folder.records[run.key])
    return sum(not folder.is_done(run.key) for run in runs)


def dry_run(study: Study, out: Path, *, scheduler: str | None = None) -> None:
    """Make every check that ``execute`` makes, and print what it would run. Write nothing."""
    runs, waiting = _prepare(study, out, scheduler)
    for setup in dict.fromkeys(run.setup for run in waiting):
        seeds = [run.seed for run in waiting if run.setup is setup]
        print(f"{setup.arm} on {setup.env}, seeds {seeds}, from {setup.source}\n  {json.dumps(setup.config)}")
    print(f"{len(waiting)} runs to do, {len(runs) - len(waiting)} finished.")


def _prepare(study: Study, out: Path, scheduler: str | None) -> tuple[list[Run], list[Run]]:
    """Plan and check the study. Return its runs, and those of them that are still to do."""
    folder = Folder(out)
    runs = plan(replace(study, metrics=folder.metrics) if study.metrics is None else study)
    folder, waiting = _open(study, runs, out)
    if waiting and not scheduler:  # on a cluster, each worker checks its own device
        check_device(study.device)
    setups = dict.fromkeys(run.setup for run in waiting)
    for setup in setups:
        check_setup(setup)
    recorded = (name for record in folder.records.values() for name in record.get("metrics", ()))
    check_metrics(study.metrics or [], dict.fromkeys(run.setup for run in runs), recorded)
    return runs, waiting


def _open(study: Study, runs: list[Run], out: Path) -> tuple[Folder, list[Run]]:
    """Add ``runs`` to the folder's plan, and check them against its results. Return it, and the runs still to do."""
    folder = Folder(out)
    setups = dict.fromkeys(run.setup for run in runs)
    folder.add([run.key for run in runs], study.baseline)
    folder.metrics = folder.metrics if study.metrics is None else study.metrics
    waiting = [run for run in runs if not folder.is_done(run.key)]
    growing = {run.setup.arm for run in waiting}
    for setup in setups:
        pooling.check_config(folder, setup)
    for setup in setups:
        if setup.arm in growing or pooling.mixed_defaults(folder.finished(setup.arm, setup.env)):
            pooling.check_same_code(folder, setup)
    return folder, [_with_kept_model(run, folder) for run in waiting]


def _with_kept_model(run: Run, folder: Folder) -> Run:
    """Return ``run`` with the files of an earlier attempt, if only the evaluation is left to do."""
    if folder.kept_model(run.key) and pooling.trained_alike(folder.records[run.key], run.setup):
        return replace(run, trained=folder.models(run.key))
    return run
