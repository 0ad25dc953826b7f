"""A direct graph gives the run that Python gives, whatever a callback does, and holds on to nothing."""

import copy
import gc
import threading
import weakref

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.env_util import make_vec_env
from torch import nn

from sb3_gauss import MPO, SAC, STD3
from sb3_gauss.accelerate.graphs import Graphs
from sb3_gauss.accelerate.tracing import trace
from sb3_gauss.networks.modes import tracing
from tests.algorithms.off_policy.support import make, same, snapshot
from tests.algorithms.ppo import support as ppo
from tests.envs import SpacesEnv

BUILDERS = dict(SAC=lambda **kwargs: make(SAC, **kwargs), PPO=ppo.make)


def test_tracing_changes_no_tensor():
    count, one = th.zeros(3), th.ones(())
    graph, bound = trace(lambda x: [x * count.add_(one)], [th.ones(3)])
    assert not count.any()
    assert th.fx.GraphModule({}, graph)(th.ones(3), *bound)[0].tolist() == count.tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", BUILDERS)
def test_a_callback_that_only_reads_changes_nothing(name, traced):
    def read(variables, _):
        model = variables["self"]
        model.predict(variables["new_obs"], deterministic=True)
        model.policy.state_dict()
        model.looks = [variables.get("values"), getattr(model, "looks", None)]
        return True

    alone, watched = (BUILDERS[name](compile=True).learn(48, callback) for callback in (None, read))
    assert alone._trainer.path == watched._trainer.path == "direct"
    assert same(snapshot(alone.policy), snapshot(watched.policy))


@pytest.mark.parametrize("name", BUILDERS)
def test_no_module_is_called_in_a_direct_step_or_action(name, traced):
    model = BUILDERS[name](compile=True).learn(32)
    with th.profiler.profile() as profile:
        model.learn(16, reset_num_timesteps=False)
    linear = sum(event.name == "aten::linear" for event in profile.events())
    assert linear == (0 if name == "SAC" else 6)  # PPO's critic values the rollout, its time limits and its end


@pytest.mark.parametrize(
    "change",
    [
        lambda head: head.mean_net.register_forward_hook(lambda *args: args[2] + 50),
        lambda head: head.mean_net.append(nn.Hardtanh(50, 51)),
        lambda head: setattr(head.mean_net[0], "bias", nn.Parameter(th.full([3], 50.0))),
    ],
    ids=["hook", "layer", "parameter"],
)
@pytest.mark.parametrize(
    "build", [lambda: ppo.make(compile=True), lambda: ppo.make_stock(policy_kwargs=dict(compile=True))]
)
def test_a_callbacks_change_takes_effect_in_the_next_action_of_a_rollout(build, change, traced):
    model, actions = build().learn(16), []

    def callback(variables, _):
        actions.append(variables["clipped_actions"][0])
        if len(actions) == 3:
            assert model.policy.stock_loop.acting._graphs or model._trainer.acting._graphs
            change(model.policy.action_net)
        return len(actions) < 4

    model.learn(16, callback)
    assert [(action == model.action_space.high).all() for action in actions] == [False, False, False, True]


def test_sb3s_ppo_learns_the_same_with_compiled_actions(traced, monkeypatch):
    monkeypatch.setattr("sb3_gauss.policies.stock_loop._STEPS_BEFORE_COMPILING", 32)
    compiled, plain = (ppo.make_stock(policy_kwargs=options).learn(64) for options in ({}, dict(compile=False)))
    graphs = compiled.policy.stock_loop.acting._graphs  # it counts a check and a run for each of the 32 steps
    assert graphs._by_layout and graphs._n_calls == 2 * 32 and plain.policy.stock_loop.acting._graphs is None
    th.testing.assert_close(compiled.policy.state_dict(), plain.policy.state_dict())


@pytest.mark.parametrize("path", ["direct", "guarded"])
def test_ten_steps_of_ppo_agree_on_each_path(path, traced, take_path):
    take_path(path)
    compiled, plain = (ppo.make(compile=compile, n_epochs=5).learn(16) for compile in (True, False))
    assert (compiled._trainer.path, plain._trainer.path) == (path, "uncompiled")
    th.testing.assert_close(compiled.policy.state_dict(), plain.policy.state_dict(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("build", [*BUILDERS.values(), lambda **kwargs: make(MPO, **kwargs)])
def test_without_a_compiler_the_replayed_graph_gives_the_uncompiled_run(build, monkeypatch):
    monkeypatch.setattr("sb3_gauss.accelerate.trainer._UPDATES_TO_REPAY", 0)
    with th._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}), pytest.warns(UserWarning, match="no C"):
        replayed = build().learn(32)
    assert replayed._trainer.path == "replayed" and not replayed.compiled
    th.testing.assert_close(replayed.get_parameters()["policy"], build(compile=False).learn(32).policy.state_dict())


def test_tensors_that_are_swapped_at_every_step_go_over_to_the_guards(traced):
    def run(compile):
        model = make(STD3, compile=compile, policy_delay=100, policy_kwargs=dict(net_arch=[], n_critics=1))
        return model.learn(30, lambda *_: setattr(model.critic, "scale", model.critic.scale.clone()) or True)

    model = run(True)
    assert model._trainer.path == "guarded"
    th.testing.assert_close(model.policy.state_dict(), run(False).policy.state_dict())


def test_weights_that_share_memory_have_no_direct_graph(traced):
    model = make(STD3, compile=True, policy_delay=100)
    first, second = model.critic_target.q_networks
    second[0].weight.data = first[0].weight.data
    assert model.learn(17)._trainer.path == "guarded"


def test_compiled_models_are_freed(compiler):
    references = []
    for _ in range(3):
        model = ppo.make_stock(policy_kwargs=dict(compile=True)).learn(32)
        assert model.policy.stock_loop.acting._graphs.usable
        references += [weakref.ref(part) for part in (model, model.policy.action_net.mean_net[0].weight)]
    del model
    gc.collect()
    assert not any(reference() is not None for reference in references)


def test_generated_code_is_found_again_and_draws_the_uncompiled_noise(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    weight, x, compiles = th.randn(6, 128), th.randn(128, 128), []

    def function(x):
        return "name", [th.randn_like(x @ weight.t()), th.rand(3)]

    for _ in range(2):
        th.manual_seed(0)
        found = Graphs(lambda: compiles.append(1)).run(function, x)
        th.manual_seed(0)
        assert found[0] == "name" and all(map(th.equal, found[1], function(x)[1]))
    assert len(compiles) == 1


def test_a_dummy_vec_env_still_returns_copies():
    env = make_vec_env(SpacesEnv)
    ppo.make(env).learn(16)
    env.buf_infos[0] = {"number": np.float64(1), "array": np.zeros(1), "nested": {"list": [0]}}
    obs, infos = env._obs_from_buf(), copy.deepcopy(env.buf_infos)
    env.buf_obs[None][:] = env.buf_infos[0]["array"][0] = env.buf_infos[0]["nested"]["list"][0] = 7
    assert infos == [{"number": 1, "array": 0, "nested": {"list": [0]}}] and (obs != 7).all()


def test_a_model_in_another_thread_learns_while_this_one_traces():
    alone, beside = (make(SAC, compile=False).learn(20) for _ in range(2))
    alone.set_random_seed(1)
    alone.train(2)
    beside.set_random_seed(1)
    thread = threading.Thread(target=beside.train, args=[2])
    with tracing():
        thread.start()
        thread.join()
    assert same(snapshot(alone.policy), snapshot(beside.policy))


@pytest.mark.parametrize("hook", ["after_actor_step", "before_updates"])
def test_a_change_by_a_method_of_the_users_reaches_a_direct_step(hook, traced, monkeypatch):
    def run(compile):
        model = make(STD3, compile=compile, policy_kwargs=dict(net_arch=[], n_critics=1), gradient_steps=4)
        return model.learn(19).policy.state_dict()

    def change(model, *_):
        model.target_policy_noise = 0.5 if hook == "after_actor_step" or model.num_timesteps > 17 else 0.0

    monkeypatch.setattr(STD3, hook, change)
    monkeypatch.setattr("sb3_gauss.accelerate.trainer.Trainer.will_compile", False)  # no rehearsal calls the hook early
    th.testing.assert_close(run(True), run(False), rtol=1e-4, atol=1e-5)


def test_a_callback_can_turn_dropout_on_for_a_rollout(traced):
    def run(compile):
        model = ppo.make(compile=compile, policy_kwargs=dict(activation_fn=nn.Dropout, normalize_observations=False))
        return model.learn(16, lambda *_: bool(model.policy.action_net.trunk.train())).rollout_buffer.actions

    np.testing.assert_allclose(run(True), run(False), rtol=1e-4)


def test_new_shapes_are_not_compiled_without_end(traced):
    stock = ppo.make_stock(policy_kwargs=dict(compile=True)).learn(32)
    stock.policy.eval()
    with th.no_grad():
        [stock.policy(th.zeros(rows, 3)) for rows in range(1, 5)]
    assert len(stock.policy.stock_loop.acting._graphs._by_layout) == 1
    model = make(STD3, policy_kwargs=dict(net_arch=[], n_critics=1), policy_delay=100, compile=True).learn(17)
    with pytest.raises(ValueError, match="keeps changing"):
        [model.train(1, rows) for rows in range(2, 9)]


@pytest.mark.parametrize("name", BUILDERS)
def test_an_observation_outside_a_discrete_space_is_refused(name):
    env = TransformObservation(SpacesEnv(spaces.Discrete(4)), lambda x: x + 1, spaces.Discrete(4))
    with pytest.raises(ValueError, match=r"\[\[4\]\], which is outside Discrete\(4\)"):
        BUILDERS[name](env=env).learn(64)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module_leaves_train_mode():
    model = ppo.make()
    model.policy.action_net.trunk.append(th.jit.script(nn.Dropout(0.5)))
    assert np.ptp([model.predict([0.1, 2.0, 101.0], deterministic=True)[0] for _ in range(5)], axis=0).max() == 0
