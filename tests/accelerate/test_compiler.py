"""Each compiled step has its own limit of recompilations."""

import torch as th

from sb3_gauss.accelerate.compiler import compile_step


def test_steps_do_not_add_up_to_torchs_overall_limit(traced):
    with th._dynamo.config.patch(accumulated_recompile_limit=2):  # a long search would reach the usual 256
        for factor in range(6):
            step = compile_step(lambda x, factor: factor * x, th.device("cpu"), lambda: None)
            assert step(True, th.ones(1), factor) == factor
    assert len(traced) == 6
