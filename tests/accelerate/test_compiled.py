"""A compiled step is the uncompiled one."""

import pytest
import torch as th
from gymnasium import spaces

from sb3_gauss import MPO, SAC, STD3, VIREL, NonFiniteError
from sb3_gauss.accelerate import compiler as compiler_module
from sb3_gauss.accelerate.rewrites import CpuRewrites
from tests.algorithms.off_policy.support import ALGORITHMS, camera_space, make, same, snapshot, spoil_rewards
from tests.envs import SpacesEnv, box

needs_cuda = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")


def ten_updates(algorithm, path, options):
    options = {"policy_kwargs": dict(net_arch=[8]), "learning_rate": lambda left: 1e-2 * left + 1e-3, **options()}
    model = make(algorithm, compile=path != "uncompiled", actor_averaging=0.5, **options).learn(26)
    assert (model._n_updates, model._trainer.path, model.compiled) == (10, path, path != "uncompiled")
    return model


def assert_same_run(algorithm, options=dict, tolerance=2e-5, path="direct"):
    compiled, plain = (ten_updates(algorithm, each, options) for each in (path, "uncompiled"))
    for name, state in plain.get_parameters().items():
        found = compiled.get_parameters()[name]
        found, state = (x["state"] if name.endswith("optimizer") else x for x in (found, state))
        th.testing.assert_close(found, state, rtol=1e-3, atol=tolerance)
    assert compiled.logger.name_to_value == pytest.approx(plain.logger.name_to_value, rel=1e-2, abs=1e-4)
    th.testing.assert_close(*([p.grad for p in m.actor.parameters()] for m in (compiled, plain)), rtol=1e-2, atol=1e-4)
    return compiled


def assert_a_bad_update_is_not_applied(model):
    spoil_rewards(model)
    trained = model.policy
    weights, moments = [p.clone() for p in trained.parameters()], snapshot(model.critic.optimizer)
    with pytest.raises(NonFiniteError, match="gradient is not finite"):
        model.train(4)
    assert model.compiled
    th.testing.assert_close(list(trained.parameters()), weights, rtol=0, atol=1e-6)  # NASTD3 renormalises its logits
    assert same(moments, snapshot(model.critic.optimizer))
    assert all(tensor.isfinite().all() for tensor in model.policy.state_dict().values())


def operations(work):
    with th.profiler.profile(activities=[th.profiler.ProfilerActivity.CPU]) as profile:
        work()
    return {event.name for event in profile.events()}


def test_ten_direct_updates_equal_ten_uncompiled_ones_and_a_bad_one_is_not_applied(compiler):
    model = assert_same_run(SAC)
    called = operations(lambda: model.learn(2, reset_num_timesteps=False))
    assert model._n_updates == 12
    assert not any(
        x.startswith(("Optimizer.step", "autograd::engine", "Torch-Compiled", "aten::linear")) for x in called
    )
    assert_a_bad_update_is_not_applied(model)


@needs_cuda
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_ten_updates_on_a_gpu_equal_ten_uncompiled_ones_and_a_bad_one_is_not_applied(algorithm, compiler):
    assert_a_bad_update_is_not_applied(assert_same_run(algorithm, lambda: dict(device="cuda"), path="guarded"))


@pytest.mark.parametrize("path", ["direct", "guarded"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_is_traced_whole_on_either_path(algorithm, path, traced, take_path):
    take_path(path)
    model = assert_same_run(algorithm, path=path)
    called = operations(lambda: model.train(2))
    assert any(name.startswith("Torch-Compiled Region") for name in called) == (path == "guarded")
    assert not any(name.startswith("Optimizer.step") for name in called)
    assert_a_bad_update_is_not_applied(model)
    assert len(traced) == 2


def every_kind_of_key():
    parts = dict(camera=camera_space(), state=box([0, 0], [1, 9]), gear=spaces.Discrete(3))
    env = SpacesEnv(spaces.Dict(parts, lamps=spaces.MultiDiscrete([2, 3])), box([-1, 2, 0], [1, 2, 5]))
    options = dict(net_arch=[8], features_extractor_kwargs=dict(cnn_output_dim=4), share_features_extractor=True)
    return dict(env=env, policy="MultiInputPolicy", policy_kwargs=options, buffer_size=50, learning_rate=1e-4)


def networks(**options):
    return lambda: dict(policy_kwargs=dict(options, net_arch=[8]))


@pytest.mark.filterwarnings("ignore:precision")
@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (VIREL, every_kind_of_key),
        (MPO, lambda: dict(env=SpacesEnv(action_space=spaces.Discrete(3)))),
        (MPO, networks(covariance="full", std_source="global", std_schedule=dict(final=0.5, steps=80))),
        (VIREL, networks(optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(weight_decay=0.5, betas=(0.5, 0.9)))),
        (VIREL, networks(optimizer_kwargs=dict(weight_decay=0.5))),
        (VIREL, networks(optimizer_class=th.optim.RMSprop)),
        (VIREL, lambda: dict(learning_rate=0.0, precision="bfloat16")),
    ],
    ids=["keys", "discrete", "full", "adamw", "weight_decay", "rmsprop", "bfloat16"],
)
def test_other_options_are_traced_whole(algorithm, options, traced, request):
    assert_same_run(algorithm, options, path="guarded" if "rmsprop" in request.node.name else "direct")
    assert len(traced) == 2  # the critic's step and the actor's; rates and schedules do not compile again


@pytest.mark.parametrize("onednn", [False, True])
def test_each_form_of_a_product_is_the_product(onednn, compiler):
    if onednn and not th.backends.mkldnn.is_available():
        pytest.skip("needs oneDNN")

    def products(square, bias):
        narrow = square[:, :5]
        vectors = square[:1] @ square, square @ square[:, :1], square[:, :1] @ square[:1]
        return th.addmm(bias, square.t(), square), square @ narrow, *vectors, square.sum(0), square.sum(0, keepdim=True)

    inputs = th.randn(128, 128), th.randn(128)
    options = dict(post_grad_custom_post_pass=CpuRewrites(onednn))
    compiled = th.compile(products, backend=lambda *args: compiler_module.compile_fx(*args, config_patches=options))
    th.testing.assert_close(compiled(*inputs), products(*inputs), rtol=1e-4, atol=1e-4)
    with th.profiler.profile() as profile:
        compiled(*inputs)
    called = {event.name for event in profile.events()}
    assert ("sb3_gauss::matmul" in called) == onednn and "aten::addmm" not in called


def test_ten_models_in_one_process_all_compile_under_torchs_guards(traced, take_path):
    take_path("guarded")
    options = dict(net_arch=[], n_critics=1, normalize_observations=False)
    for index in range(10):  # torch's limit is 8. Each has its own constant, as the trials of a search do
        model = make(STD3, policy_kwargs=options, target_policy_noise=0.01 * (index + 1), compile="auto")
        model._plan_updates(1e6)
        assert model.learn(17).compiled
    assert len(traced) == 2 * 10  # the critic's step and the actor's
