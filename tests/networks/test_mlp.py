import pytest
import torch as th
from torch import nn

from sb3_gauss.networks.mlp import MLP, MLPOptions


@pytest.mark.parametrize("layer_norm", [False, True])
def test_an_mlp_is_a_sequential_that_can_be_sliced(layer_norm):
    mlp, x = MLP(3, [5, 4], MLPOptions(nn.ELU, layer_norm), output_dim=2), th.randn(6, 3)
    block = [nn.Linear, nn.LayerNorm, nn.ELU] if layer_norm else [nn.Linear, nn.ELU]
    assert [type(layer) for layer in mlp] == [*block, *block, nn.Linear]
    assert th.equal(mlp(x), mlp[-1](mlp[:-1](x)))


def test_bfloat16_rounds_the_hidden_products_and_nothing_else():
    th.manual_seed(0)
    rounded, exact = (MLP(3, [16], MLPOptions(bfloat16=bfloat16), output_dim=2) for bfloat16 in (True, False))
    exact.load_state_dict(rounded.state_dict())
    x = th.randn(6, 3)
    assert 0 < (rounded(x) - exact(x)).abs().max() < 0.05
    assert th.equal(rounded[1:](x[:, :1].expand(6, 16)), exact[1:](x[:, :1].expand(6, 16)))
    rounded(x).sum().backward()
    assert {tensor.dtype for p in rounded.parameters() for tensor in (p, p.grad)} == {th.float32}


@pytest.mark.parametrize("weight_init", ["orthogonal", "normal", "torch"])
def test_a_new_layer_norm_mlp_is_smooth_at_zero_and_sees_the_inputs_size(weight_init):
    th.manual_seed(0)
    mlp, x = MLP(3, [64, 64], MLPOptions(layer_norm=True, weight_init=weight_init)), th.ones(1, 3)
    assert (mlp(0.01 * x) - mlp(-0.01 * x)).norm() < 0.1 * mlp(x).norm()
    assert (mlp(x) - mlp(3 * x)).norm() > 0.1 * mlp(x).norm()
