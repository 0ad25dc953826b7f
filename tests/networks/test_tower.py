import pytest
import torch as th
from torch import nn

from sb3_gauss.networks.tower import Tower, TowerOptions


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.ELU, nn.PReLU])
def test_a_tower_computes_what_its_layers_do(activation, layer_norm):
    th.manual_seed(0)
    tower, x = Tower(3, [5, 4], TowerOptions(activation, layer_norm), output_dim=2), th.randn(6, 3)
    for weight in tower.parameters():
        nn.init.normal_(weight)
    block = [nn.Linear, nn.LayerNorm, activation] if layer_norm else [nn.Linear, activation]
    assert [type(layer) for layer in tower.layers] == [*block, *block, nn.Linear]
    th.testing.assert_close(tower(x), nn.Sequential(*tower.layers)(x))


def test_a_tower_runs_on_the_weights_of_another():
    th.manual_seed(0)
    first, second = (Tower(3, [5], TowerOptions(layer_norm=True), output_dim=2) for _ in range(2))
    x = th.randn(6, 3)
    assert th.equal(first(x, second.weights()), second(x))
    assert not th.equal(first(x), second(x))


@pytest.mark.parametrize("weight_init", ["orthogonal", "normal", "torch"])
def test_a_new_layer_norm_tower_is_smooth_at_zero_and_sees_the_inputs_size(weight_init):
    th.manual_seed(0)
    tower, x = Tower(3, [64, 64], TowerOptions(layer_norm=True, weight_init=weight_init)), th.ones(1, 3)
    assert (tower(0.01 * x) - tower(-0.01 * x)).norm() < 0.1 * tower(x).norm()
    assert (tower(x) - tower(3 * x)).norm() > 0.1 * tower(x).norm()
