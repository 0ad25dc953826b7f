import gc
import os
import tempfile

# One thread per test process, and per process that a test starts: the tests themselves run in parallel.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure(config):
    """Give SB3's loggers one folder, and remove it at the end. Each ``learn`` would leave one in the temp folder."""
    logs = tempfile.TemporaryDirectory(prefix="sb3-gauss-tests-", ignore_cleanup_errors=True)
    os.environ["SB3_LOGDIR"] = logs.name
    config.add_cleanup(logs.cleanup)


def pytest_collection_finish():
    """Spare the garbage collector the modules and the collected tests, which cost a tenth of the suite's time."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def compiler():
    """Skip a test of the compiled path on a machine that cannot compile. In CI, it runs and fails."""
    import torch

    from sb3_gauss.accelerate.obstacles import obstacle

    if not os.environ.get("CI") and (reason := obstacle(torch.device("cpu"))):
        pytest.skip(reason)


@pytest.fixture
def traced(compiler, monkeypatch):
    """Run each traced graph as it is, without generating code: the same tracing and guards in a tenth of the time.

    Return the list of the graphs of training steps.
    """
    graphs = []
    monkeypatch.setattr(
        "sb3_gauss.accelerate.compiler.compile_fx", lambda graph, *_, **__: graphs.append(graph) or graph
    )
    code = {}

    def compile_direct(key, graph, inputs):
        if "logical_and" in graph.code:  # only a training step checks its gradient
            graphs.append(graph)
        return code.setdefault(key, lambda tensors: graph(*tensors))

    monkeypatch.setattr("sb3_gauss.accelerate.direct.load_code", code.get)
    monkeypatch.setattr("sb3_gauss.accelerate.direct._compile", compile_direct)
    return graphs


@pytest.fixture
def take_path(monkeypatch):
    """Return a function that makes later models take the "direct" or the "guarded" path, if they compile."""
    from sb3_gauss.accelerate import watch

    plain = watch._PLAIN_CLASSES
    return lambda path: monkeypatch.setattr(watch, "_PLAIN_CLASSES", () if path == "guarded" else plain)
