"""When a model compiles, and what it does when it cannot."""

import copy
import pickle

import pytest
import torch as th

from sb3_gauss import MPO, STD3, load
from sb3_gauss.accelerate import compiler as compiler_module
from tests.algorithms.off_policy.support import make, same, snapshot
from tests.envs import SpacesEnv

SMALL = dict(net_arch=[4], n_critics=1, norm=None)
LONG = 10**6


def small(policy_kwargs=SMALL, **kwargs):
    return make(STD3, policy_kwargs=policy_kwargs, weight_std=0, **kwargs)


def begin(model, total_timesteps, steps=20):
    """Take the first steps of a run that is planned to be longer."""
    return model.learn(total_timesteps, lambda *_: model.num_timesteps <= steps)


@pytest.mark.parametrize(
    ("compile", "steps", "options", "expected"),
    [
        ("auto", 1000, {}, False),
        ("auto", LONG, {}, True),
        ("auto", 1000, dict(gradient_steps=20), True),
        ("auto", LONG, dict(train_freq=17, gradient_steps=1, learning_starts=LONG - 1000), False),
        (False, LONG, {}, False),
    ],
)
def test_auto_goes_by_the_planned_updates_and_announces_a_compile_once(
    compile, steps, options, expected, traced, capsys
):
    assert begin(small(compile=compile, **options), steps).compiled == expected == bool(traced)
    assert capsys.readouterr().err.count("Compiling the training step of STD3") == expected


def test_short_calls_of_learn_add_up(traced):
    model = begin(small(), 8000)
    assert not model.compiled
    assert begin(model, 8000).compiled


@pytest.fixture
def no_cxx(compiler):
    with th._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        yield


def test_without_a_compiler_auto_trains_and_says_why_once(no_cxx):
    with pytest.warns(UserWarning, match=r"STD3 trains uncompiled.*no C\+\+ compiler") as warnings:
        model = begin(begin(small(), LONG), LONG)
    assert len(warnings) == 1 and model._n_updates > 0 and not model.compiled


def test_without_a_compiler_true_raises_before_the_first_step_but_the_model_loads(no_cxx, tmp_path):
    model = small(compile=True)
    with pytest.raises(ValueError, match=r"no C\+\+ compiler.*compile='auto' or False"):
        model.learn(100)
    assert model.num_timesteps == 0
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").compile is True
    assert load(tmp_path / "model", SpacesEnv(), compile=False).learn(20)._n_updates == 4


class Branching(th.nn.ReLU):
    def forward(self, x):
        return super().forward(x) if x.sum() > -1e9 else x


def test_a_module_that_cannot_be_traced_gives_the_uncompiled_run_and_one_warning(traced):
    options = dict(SMALL, activation_fn=Branching)
    with pytest.warns(UserWarning, match=r"uncompiled.*test_deciding\.py") as warnings:
        model = begin(small(options), LONG)
    assert len(warnings) == 1 and not model.compiled
    assert same(snapshot(model.policy), snapshot(begin(small(options, compile=False), LONG).policy))
    with pytest.raises(ValueError, match="STD3 cannot be compiled"):
        small(options, compile=True).learn(20)


def test_a_failure_of_code_generation_falls_back_too(compiler, monkeypatch):
    monkeypatch.setattr(compiler_module, "compile_fx", lambda *_, **__: 1 / 0)
    monkeypatch.setattr("sb3_gauss.accelerate.direct.generate", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="uncompiled.*ZeroDivisionError"):
        assert begin(small(), LONG)._n_updates == 4


def test_an_argument_that_keeps_changing_ends_the_compiling_and_not_the_run(traced):
    def run(compile):
        model = small(compile=compile, policy_delay=100)
        return model.learn(
            LONG, lambda *_: setattr(model, "target_policy_noise", model.num_timesteps / 99) or model.num_timesteps < 24
        )

    with pytest.warns(UserWarning, match="keeps changing"):
        model = run("auto")
    th.testing.assert_close(model.policy.state_dict(), run(False).policy.state_dict())


def test_compiling_leaves_torchs_settings_alone(traced):
    config = compiler_module.config
    before = config.get_config_copy()
    assert small(compile=True).learn(17).compiled
    assert {name: value for name, value in config.get_config_copy().items() if value != before[name]} == {}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_trains_its_own_weights(duplicate, traced):
    model = small(compile=True, policy_delay=100).learn(18)
    other = duplicate(model)
    for each in (other, model):
        each.set_random_seed(1)
        each.train(gradient_steps=3)
    assert other.compiled and same(snapshot(other.policy), snapshot(model.policy))


@pytest.mark.parametrize("native", [False, True])
def test_precision_auto_is_bfloat16_where_that_is_native(native, monkeypatch, recwarn):
    monkeypatch.setattr("sb3_gauss.accelerate.hardware.has_native_bfloat16", lambda device: native)
    model = make(MPO, precision="auto")
    assert (model.precision, model.policy.precision) == ("auto", "bfloat16" if native else "float32")
    assert not recwarn.list
    if not native:
        with pytest.warns(UserWarning, match="emulated"):
            make(MPO, precision="bfloat16")


def test_a_global_hook_is_called_and_ends_the_compiling(traced):
    model, calls = begin(small(policy_delay=100), LONG), []
    hook = th.nn.modules.module.register_module_forward_hook(lambda module, *_: calls.append(module))
    with hook, pytest.warns(UserWarning, match="global module hook"):
        model.train(2)
    assert calls.count(model.critic) == 2 and not model.compiled


def test_true_raises_if_torchs_compiler_is_switched_off(traced, monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    with pytest.raises(ValueError, match="switched off"):
        small(compile=True).learn(20)


def test_a_graph_that_fails_when_it_runs_falls_back_too(compiler, monkeypatch):
    monkeypatch.setattr("sb3_gauss.accelerate.direct.load_code", lambda key: lambda _: 1 / 0)
    monkeypatch.setattr(compiler_module, "compile_fx", lambda *_, **__: lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="uncompiled.*ZeroDivisionError"):
        model = begin(small(), LONG)
    assert same(snapshot(model.policy), snapshot(begin(small(compile=False), LONG).policy))
