"""The tuned path gives what plain autograd gives, and is taken only where it applies."""

import copy
import dataclasses

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sb3_gauss import MPO
from sb3_gauss.networks import kernels, products
from sb3_gauss.networks.adam import FusedAdam
from sb3_gauss.networks.tower import Tower, TowerOptions
from tests.algorithms.support import each_algorithm, is_finite, make

widths = st.one_of(st.integers(3, 20), st.integers(120, 140))
hidden_layers = st.lists(widths, min_size=1, max_size=3)


def twins(inputs, hidden, outputs, **options):
    """Return a tuned tower, and the same layers as an nn.Sequential."""
    th.manual_seed(0)
    tower = Tower(inputs, hidden, TowerOptions(weight_init="torch", tuned=True, **options), outputs)
    for parameter in tower.parameters():
        parameter.data.add_(0.05 * th.randn_like(parameter))
    return tower, nn.Sequential(*copy.deepcopy(tower.layers))


def is_tuned(output):
    return "ReluTower" in output.grad_fn.name()


def assert_close(ours, reference, tolerance=1e-4):
    for got, expected in zip(ours, reference, strict=True):
        assert got.shape == expected.shape
        assert (got - expected).norm() <= tolerance * (expected.norm() + 1e-2)


@pytest.mark.parametrize("onednn", [False, True])
@given(st.integers(16, 160), widths, hidden_layers, st.none() | st.integers(1, 7), st.booleans(), st.booleans())
def test_outputs_and_gradients_equal_autograds(onednn, rows, inputs, hidden, outputs, layer_norm, input_grad):
    if onednn and not products.has_operator("mkldnn", "_linear_pointwise"):
        pytest.skip("this torch has no oneDNN")
    tower, reference = twins(inputs, hidden, outputs, layer_norm=layer_norm)
    x = th.randn(rows, inputs, requires_grad=input_grad)
    upstream = th.randn(tower.output_dim, rows).t()
    untouched = upstream.clone()

    def results(network):
        y = network(x)
        assert is_tuned(y) == (network is tower)
        return [y, *th.autograd.grad(y, [*network.parameters(), *[x] * input_grad], upstream)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "prefers_onednn", lambda: onednn)
        assert_close(results(tower), results(reference))
    assert th.equal(upstream, untouched)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_frozen_weights_pass_the_gradient_and_take_none(layer_norm):
    tower, reference = twins(5, [130, 9], 1, layer_norm=layer_norm)
    x = th.randn(32, 5, requires_grad=True)
    tower(x, [weight.detach() for weight in tower.weights()]).sum().backward()
    assert_close([x.grad], th.autograd.grad(reference(x).sum(), x))
    assert all(parameter.grad is None for parameter in tower.parameters())


@given(st.integers(1, 7), st.sampled_from([3, 16, 100, 256, 700]), widths, hidden_layers, st.booleans())
def test_many_samples_a_row_equal_the_joined_input(n_samples, rows, features, hidden, layer_norm):
    tower, reference = twins(features + 2, hidden, 1, layer_norm=layer_norm)
    shared, samples = th.randn(rows, features), th.randn(n_samples, rows, 2)
    expected = th.stack([reference(th.cat([shared, sample], dim=1)) for sample in samples])
    assert_close([tower.over_samples(shared, samples)], [expected])


@pytest.mark.parametrize("reason", ["activation", "few rows", "dtype", "device", "old torch", "autocast", "on-policy"])
def test_the_fallback_is_taken(reason, monkeypatch):
    options, x = TowerOptions(tuned=True), th.randn(32, 4)
    assert is_tuned(Tower(4, [8], options, 2)(x))
    changes = {"activation": dict(activation=nn.Tanh), "on-policy": dict(tuned=False)}.get(reason, {})
    x = {"few rows": x[:1], "dtype": x.double(), "device": x.to("meta")}.get(reason, x)
    tower = Tower(4, [8], dataclasses.replace(options, **changes), 2).to(x)
    if reason == "old torch":
        monkeypatch.setattr(kernels, "has_operator", lambda *names: False)
        monkeypatch.setattr(kernels, "is_available", kernels.is_available.__wrapped__)
    with th.autocast("cpu", enabled=reason == "autocast"):
        assert not is_tuned(tower(x))


@pytest.mark.parametrize(
    ("cpu", "capability", "expected"),
    [("AuthenticAMD", "AVX512", True), ("AuthenticAMD", "AVX2", False), ("GenuineIntel", "AVX512", False)],
)
def test_onednn_is_chosen_from_the_cpu(cpu, capability, expected, monkeypatch):
    monkeypatch.setattr(products, "_cpu_description", lambda: cpu)
    monkeypatch.setattr(th.backends.cpu, "get_cpu_capability", lambda: capability)
    assert products.prefers_onednn.__wrapped__() == (expected and th.backends.mkldnn.is_available())


@each_algorithm
def test_training_is_the_same_on_both_paths(algorithm, monkeypatch):
    def weights():
        options = dict(policy_kwargs=dict(optimizer_class=th.optim.SGD), learning_rate=0.01, batch_size=80)
        return list(make(algorithm, **options).learn(22).policy.parameters())

    tuned = weights()
    monkeypatch.setattr(kernels, "applies", lambda x: False)
    assert_close(tuned, weights())


@pytest.mark.parametrize("rows", [2, 64])
def test_bfloat16_rounds_the_hidden_layers_only(rows):
    tower, reference = twins(6, [32, 32], 3, layer_norm=True, bfloat16=True)
    x = th.randn(rows, 6)
    ours, exact = (
        [y, *th.autograd.grad(y.square().sum(), net.parameters())] for net in (tower, reference) for y in [net(x)]
    )
    assert_close(ours, exact, tolerance=0.1)
    assert (ours[0] - exact[0]).abs().max() > 1e-4
    assert not th.equal(ours[0], ours[0].bfloat16().float())
    assert all(tensor.dtype == th.float32 for tensor in ours)


@each_algorithm
def test_bfloat16_trains_float32_weights_and_warns_where_it_is_slow(algorithm, monkeypatch):
    monkeypatch.setattr("sb3_gauss.algorithms.agent.has_native_bfloat16", lambda device: False)
    with pytest.warns(UserWarning, match="ten times slower"):
        model = make(algorithm, precision="bfloat16").learn(20)
    assert is_finite(model)
    assert all(parameter.dtype == th.float32 for parameter in model.policy.parameters())
    actions = (m.predict(np.ones(3), deterministic=True)[0] for m in (model, make(algorithm).learn(20)))
    assert not np.array_equal(*actions)


def test_native_bfloat16_gives_no_warning(monkeypatch, recwarn):
    monkeypatch.setattr("sb3_gauss.algorithms.agent.has_native_bfloat16", lambda device: True)
    make(MPO, precision="bfloat16")
    assert not recwarn.list


@pytest.mark.parametrize("options", [{}, dict(betas=(0.5, 0.9), eps=1e-3), dict(weight_decay=0.1), dict(amsgrad=True)])
def test_fused_adam_is_torchs_adam(options):
    def descend(kind, **fused):
        th.manual_seed(0)
        parameters = [nn.Parameter(th.randn(size)) for size in (3, 40)]
        optimizer = kind(parameters, lr=0.1, **options, **fused)
        for step in range(6):
            optimizer.zero_grad()
            sum(p.pow(4).sum() for p in parameters[: 1 + step % 2]).backward()  # the second is not always used
            optimizer.step()
        return parameters

    th.testing.assert_close(descend(FusedAdam, fused=True), descend(th.optim.Adam))


@given(st.integers(16, 160), widths, hidden_layers, st.booleans())
def test_regression_gives_autograds_loss_and_gradients(rows, inputs, hidden, layer_norm):
    tower, reference = twins(inputs, hidden, 1, layer_norm=layer_norm)
    x, targets = th.randn(rows, inputs), th.randn(rows, 1)
    loss = nn.functional.mse_loss(reference(x), targets)
    ours = [tower.regress(x, targets), *(parameter.grad for parameter in tower.parameters())]
    assert_close(ours, [loss, *th.autograd.grad(loss, reference.parameters())])
