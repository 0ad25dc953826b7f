"""A real Dask scheduler and real workers, on the loopback address."""

import asyncio
import contextlib
import json
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from distributed import Worker

from sb3_gauss.cli import main
from sb3_gauss.compare.folder import Folder
from sb3_gauss.compare.run import executors
from sb3_gauss.compare.run.progress import Display
from tests.compare.helpers import arm, compare_args, faulty, hanging, have_ended, records
from tests.zoo.helpers import ENVIRON, PATIENCE, wait_for

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def cluster(tmp_path_factory):
    """Yield the scheduler's address, its process, and that of its only worker."""
    home, processes = tmp_path_factory.mktemp("cluster"), []

    def start(*args):
        command = [sys.executable, "-m", "dask", *args, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", "scheduler.json"]
        processes.append(
            psutil.Popen(command, cwd=home, env=ENVIRON | {"TMPDIR": str(home)}, stdout=subprocess.DEVNULL)
        )

    def address():
        with contextlib.suppress(OSError, ValueError):
            return json.loads((home / "scheduler.json").read_text())["address"]

    try:
        start("scheduler", "--port", "0")
        scheduler = wait_for(address)
        start("worker", "--nthreads", "1", "--memory-limit", "0")
        yield scheduler, *processes
    finally:
        for process in processes:
            kill_tree(process)


def work_here(address, folder):
    """Be a worker until the scheduler is gone. This process has done the imports, which a new one is slow at."""

    async def work():
        options = dict(host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0", local_directory=folder)
        async with Worker(address, nthreads=2, memory_limit=0, **options) as worker:
            await worker.finished()

    threading.Thread(target=asyncio.run, args=(work(),), daemon=True).start()


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def test_losing_a_worker_then_ctrl_c_then_losing_the_scheduler(cluster, tmp_path, monkeypatch, capsys):
    """One test for the three, because a cluster is slow to start."""
    address, scheduler, worker = cluster
    switch = tmp_path / "switch"
    (tmp_path / "conf.yml").write_text("default: {policy: MlpPolicy, gamma: 0.5}")
    arms = {"a": faulty("hang", switch) | {"tuned": True, "conf": "conf.yml"}}
    thread = ThreadPoolExecutor(1)
    study = thread.submit(main, compare_args(tmp_path, arms, "--scheduler", address, seeds=3))
    (run,) = wait_for(lambda: hanging(switch))
    (tmp_path / "conf.yml").rename(tmp_path / "gone.yml")  # the workers read none of our files
    shutil.rmtree(switch)
    assert worker in run.parents()
    for process in [worker, *worker.children()]:  # its nanny and itself, but not the run
        process.kill()
    work_here(address, tmp_path / "worker")
    assert study.result(PATIENCE) == 0
    wait_for(lambda: have_ended([run]))
    assert (Folder(tmp_path / "out").models(("a", "Toy-v0", 1)) / "ppo/Toy-v0_1/Toy-v0.zip").exists()

    (tmp_path / "gone.yml").rename(tmp_path / "conf.yml")
    assert main(compare_args(tmp_path, {"local": arms["a"]}, seeds=3)) == 0
    scores = {key: record["score"] for key, record in records(tmp_path).items()}
    assert all(scores["a", seed] == scores["local", seed] for seed in range(3))

    runs = []

    def interrupt(*_):
        runs.extend(wait_for(lambda: hanging(switch)))
        raise KeyboardInterrupt

    monkeypatch.setattr(Display, "finished", interrupt)
    assert main(compare_args(tmp_path, {"b": faulty("hang", switch)}, "--scheduler", address, seeds=2)) == 130
    wait_for(lambda: have_ended(runs))

    def lose_the_scheduler(*_):
        (hung,) = wait_for(lambda: hanging(last_switch))
        kill_tree(scheduler)
        hung.kill()  # it would end with its worker's process, which here is the test's own

    last_switch = tmp_path / "last switch"
    monkeypatch.setattr(Display, "finished", lose_the_scheduler)
    assert main(compare_args(tmp_path, {"c": faulty("hang", last_switch)}, "--scheduler", address, seeds=2)) == 2
    assert "scheduler is gone" in capsys.readouterr().err
    assert records(tmp_path)["c", 0]["status"] == "done"


def test_a_missing_scheduler_or_extra_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(executors, "CONNECT_TIMEOUT", 0.2)
    with socket.socket() as silent:  # a port of our own, on which nothing listens
        silent.bind(("127.0.0.1", 0))
        argv = compare_args(tmp_path, {"a": arm()}, "--scheduler", f"tcp://127.0.0.1:{silent.getsockname()[1]}")
        assert main(argv) == 2
        assert "No Dask scheduler answers" in capsys.readouterr().err
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert main(argv) == 2
    assert "pip install distributed" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
