"""A torch that lacks a call which compiling needs trains uncompiled, and says why."""

import pytest
import torch as th

from sb3_gauss import TD3
from sb3_gauss.accelerate.hardware import resolve_precision
from sb3_gauss.accelerate.obstacles import obstacle
from tests.algorithms.off_policy.support import make


@pytest.mark.filterwarnings("error")
def test_an_older_torch_is_named_and_is_not_asked_for_capabilities(monkeypatch):
    monkeypatch.setattr(th, "__version__", type(th.__version__)("2.9.1+cpu"))
    monkeypatch.delattr(th.cpu, "get_capabilities", raising=False)
    cpu = th.device("cpu")
    assert "torch 2.9.1+cpu is older than 2.13" in obstacle(cpu)
    assert [resolve_precision(asked, cpu) for asked in ("auto", "bfloat16")] == ["float32", "bfloat16"]


def test_a_private_name_that_has_gone_costs_only_the_compiling(monkeypatch):
    monkeypatch.delattr(th._C, "_len_torch_function_stack")
    monkeypatch.setattr("sb3_gauss.accelerate.trainer._UPDATES_TO_REPAY", 0)
    with pytest.warns(UserWarning, match="lacks a part.*_len_torch_function_stack") as warnings:
        model = make(TD3).learn(20).learn(4)
    assert len(warnings) == 1 and model._n_updates == 8 and not model.compiled


def test_cuda_needs_triton_and_no_cxx(monkeypatch):
    with th._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        monkeypatch.setattr("torch.utils._triton.has_triton", lambda: False)
        assert "Triton" in obstacle(th.device("cuda"))
        monkeypatch.setattr("torch.utils._triton.has_triton", lambda: True)
        assert obstacle(th.device("cuda")) is None
