import numpy as np
import pytest
import torch as th

from sb3_gauss.networks.std import PARAMETERIZATIONS, BoundedStd, StdOptions

LOW, HIGH = np.float32(0.05), np.float32(0.7)
each_parameterization = pytest.mark.parametrize("parameterization", PARAMETERIZATIONS)


def bounded_std(parameterization, init, **schedule):
    init = np.atleast_1d(init)
    low, high = np.full_like(init, LOW), np.full_like(init, HIGH)
    return BoundedStd(StdOptions("global", parameterization, init, low, high, **schedule))


@pytest.mark.parametrize(
    ("parameterization", "expected"),
    [
        ("log_std", lambda raw: 0.3 * np.exp(raw)),
        ("log_var", lambda raw: np.sqrt(0.09 * np.exp(raw))),
        ("softplus", lambda raw: np.logaddexp(0, raw + np.log(np.expm1(0.3)))),
    ],
)
def test_what_the_raw_output_means(parameterization, expected):
    raw = th.linspace(-1, 0.5, 7)[:, None].requires_grad_()
    std, exact = bounded_std(parameterization, 0.3)(raw), raw.detach().double().numpy()
    std.sum().backward()
    np.testing.assert_allclose(std.detach(), expected(exact), rtol=1e-5)
    np.testing.assert_allclose(raw.grad, (expected(exact + 1e-6) - expected(exact - 1e-6)) / 2e-6, rtol=1e-5)


@each_parameterization
@pytest.mark.parametrize("rows", [1, 7])
def test_the_first_std_is_exact_even_on_a_bound(parameterization, rows):
    init = np.linspace(LOW, HIGH, 101, dtype=np.float32)
    std = bounded_std(parameterization, init)(th.zeros(rows, 101))
    np.testing.assert_array_equal(std, np.tile(init, (rows, 1)))


@each_parameterization
@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("final_factor", [1, 1e-3, 50])
def test_any_output_stays_within_the_bounds(parameterization, requires_grad, final_factor):
    module = bounded_std(parameterization, np.linspace(LOW, HIGH, 21), final_factor=final_factor)
    module.advance(1)
    raw = th.tensor([-th.inf, -1e30, -1000, -3, 0, 3, 1000, 1e30, th.inf], requires_grad=requires_grad)
    std = module(raw[:, None]).detach().numpy()
    assert ((std >= LOW) & (std <= HIGH)).all()
    np.testing.assert_allclose(std[[0, -1]], [[LOW] * 21, [HIGH] * 21], rtol=1e-5)


@each_parameterization
@pytest.mark.parametrize("init", [0.3, LOW, HIGH])
@pytest.mark.parametrize(("direction", "bound"), [(1, LOW), (-1, HIGH)])
def test_a_std_pushed_against_a_bound_comes_back_at_once(parameterization, init, direction, bound):
    module, raw = bounded_std(parameterization, init), th.zeros(1, requires_grad=True)

    def descend(sign, steps):
        for _ in range(steps):
            (gradient,) = th.autograd.grad(sign * module(raw).log().sum(), raw)
            raw.data -= 0.3 * gradient
        return module(raw).item()

    assert descend(direction, 100) == pytest.approx(bound)
    assert direction * np.log(descend(-direction, 2) / bound) > 0.05


@each_parameterization
def test_second_derivatives_are_linear_in_the_vector_as_conjugate_gradients_need(parameterization):
    module = bounded_std(parameterization, [0.3] * 3)
    raw = th.tensor([-9.0, 0.1, 9.0], requires_grad=True)
    log_std = module(raw).log()
    (gradient,) = th.autograd.grad((log_std - log_std.detach()).sum().square(), raw, create_graph=True)
    plus, minus = (th.autograd.grad(gradient @ (s * th.ones(3)), raw, retain_graph=True)[0] for s in (1, -1))
    assert plus[1] > 0
    assert th.equal(plus, -minus)
    # TRPO takes the gradient of its objective through the same graph, and that must still lead back inside.
    assert th.autograd.grad(log_std.sum(), raw)[0].sign().tolist() == [0, 1, 1]


def test_a_saved_std_can_be_loaded_with_other_bounds():
    saved = bounded_std("log_std", 0.6, final_factor=0.5, schedule_steps=10)
    saved.advance(10)
    loaded = BoundedStd(StdOptions("global", "log_std", np.array([0.2]), np.array([0.1]), np.array([0.4])))
    loaded.load_state_dict(saved.state_dict())
    np.testing.assert_allclose(loaded(th.tensor([[-9.0], [0], [9]])), [[0.1], [0.3], [0.4]], rtol=1e-6)
