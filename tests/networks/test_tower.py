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
