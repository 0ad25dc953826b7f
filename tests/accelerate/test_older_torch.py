"""An older torch lacks the calls that compiling needs. It trains uncompiled."""

import pytest
import torch as th

from sb3_gauss.accelerate.compiler import obstacle
from sb3_gauss.accelerate.hardware import resolve_precision


@pytest.mark.filterwarnings("error")
def test_an_older_torch_is_named_and_is_not_asked_for_capabilities(monkeypatch):
    monkeypatch.setattr(th, "__version__", type(th.__version__)("2.9.1+cpu"))
    monkeypatch.delattr(th.cpu, "get_capabilities", raising=False)
    cpu = th.device("cpu")
    assert "torch 2.9.1+cpu is older than 2.13" in obstacle(cpu)
    assert [resolve_precision(asked, cpu) for asked in ("auto", "bfloat16")] == ["float32", "bfloat16"]
