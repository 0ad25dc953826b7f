"""The actor predicts with a moving average of its weights, and explores and learns with the weights themselves."""

import copy
import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_gauss import MPO, SAC, STD3, NonFiniteError, load
from sb3_gauss.networks import averaging
from tests.algorithms.off_policy.support import camera_space, each_algorithm, make, same, snapshot, spoil_rewards
from tests.envs import SpacesEnv


def learned(model):
    """Return the actor's parameters and the statistics of its batch norms, as one vector."""
    names = {name for name, _ in model.actor.named_parameters()}
    state = {name.removeprefix("actor."): x for name, x in model.policy.state_dict().items() if name[:6] == "actor."}
    return th.cat([x.flatten() for name, x in state.items() if name in names or ".running_" in name]).double().numpy()


def train(model, updates=4):
    np.random.seed(0)
    th.manual_seed(0)
    model.train(updates)
    return model


def check_against_a_plain_run(build, share=0.3, longest=averaging.MAX_SPAN, read=learned):
    """Return the averaged model, after checking it against a mean of the weights of a run without averaging."""
    plain, history, seen = build(actor_averaging=0), [], []
    plain.learn(40, lambda *_: history.append(read(plain)) or True)
    model = build(actor_averaging=share)
    model.learn(40, lambda *_: seen.append(read(model)) or True)
    history, seen = [*history[17:], read(plain)], [*seen[17:], read(model)]  # after each of the 24 updates
    rates = 1 / np.clip(share * np.arange(1, 25), 1, longest)
    for n in range(24):
        weights = [rates[i] * np.prod(1 - rates[i + 1 : n + 1]) for i in range(n + 1)]
        np.testing.assert_allclose(seen[n], np.average(history[: n + 1], axis=0, weights=weights), atol=2e-6)
    assert np.abs(seen[-1] - history[-1]).max() > 1e-4
    np.testing.assert_array_equal(model.replay_buffer.actions, plain.replay_buffer.actions)
    assert same(snapshot(model.critic.q_networks), snapshot(plain.critic.q_networks))
    return model


@each_algorithm
def test_callbacks_see_the_average_while_training_is_unchanged(algorithm):
    check_against_a_plain_run(lambda **kwargs: make(algorithm, **kwargs))


def test_discrete_actions_are_explored_with_the_trained_weights():
    env = lambda: SpacesEnv(action_space=spaces.Discrete(5))  # noqa: E731
    check_against_a_plain_run(lambda **kwargs: make(MPO, env(), learning_rate=0.1, **kwargs))


def test_a_shared_extractor_in_channels_last_format_is_averaged():
    def build(**kwargs):
        options = dict(share_features_extractor=True, features_extractor_kwargs=dict(features_dim=4))
        model = make(STD3, SpacesEnv(camera_space()), "CnnPolicy", options, buffer_size=50, **kwargs)
        model.policy.to(memory_format=th.channels_last)
        return model

    assert not all(parameter.is_contiguous() for parameter in check_against_a_plain_run(build).actor.parameters())


def test_the_span_has_a_limit(monkeypatch):
    monkeypatch.setattr(averaging, "MAX_SPAN", 3)
    check_against_a_plain_run(lambda **kwargs: make(SAC, **kwargs), share=1, longest=3)


def test_late_in_a_long_run_the_average_is_2500_updates_behind():
    network, average = th.nn.Linear(1, 1, bias=False).double(), averaging.WeightAverage()
    with average.training(network), average.updating(network, share=make(SAC).actor_averaging):
        average.count += 250_000
        for update in range(20_000):
            network.weight.data.fill_(update)
            average.add_update(th.ones((), dtype=th.double))
    assert update - network.weight.item() == pytest.approx(2_500, abs=5)


def test_a_loaded_model_goes_on_as_if_it_had_not_been_saved():
    model, file = make(SAC, actor_averaging=0.5).learn(40), io.BytesIO()
    model.save(file)
    loaded = load(file, SpacesEnv())
    loaded.replay_buffer = copy.deepcopy(model.replay_buffer)
    np.testing.assert_allclose(learned(train(loaded)), learned(train(model)), atol=1e-5)


def test_a_short_span_brings_back_the_trained_weights_of_a_saved_model(tmp_path):
    model = make(SAC, actor_averaging=0.5, learning_rate=0.05).learn(40)
    model.save(tmp_path / "model")
    assert not th.allclose(model._average.average, model._average.trained, atol=1e-3)
    loaded = load(tmp_path / "model", model.env, actor_averaging=1e-9, learning_rate=1e-9).learn(40)
    th.testing.assert_close(loaded._average.average, model._average.trained)


def test_weights_that_are_loaded_are_trained_on_as_they_are():
    source = make(SAC, seed=1).learn(20)
    models = [make(SAC, actor_averaging=share).learn(40) for share in (0.5, 0)]
    for model in models:
        model.set_parameters(copy.deepcopy(source.get_parameters()))
        train(model, 2)
    np.testing.assert_array_equal(*map(learned, models))


def test_a_roll_back_drops_the_weights_that_have_diverged():
    model = make(STD3, actor_averaging=0.9).learn(60)
    checkpoint, good = copy.deepcopy(model.get_parameters()), learned(model)
    model.lr_schedule = lambda _: 1.0
    train(model).set_parameters(checkpoint)
    model.lr_schedule = lambda _: 0.0
    np.testing.assert_array_equal(learned(train(model)), good)


def test_a_change_at_every_step_gives_plain_training():
    def run(share):
        model = make(STD3, actor_averaging=share)
        return learned(model.learn(40, lambda *_: model.actor.mu[0].bias.data.add_(1e-4) is not None))

    np.testing.assert_array_equal(run(0.5), run(0))


def test_a_pretrained_policy_is_averaged_while_its_first_layer_follows_the_statistics():
    source = make(STD3, seed=1).learn(20)
    obs = th.as_tensor(source.replay_buffer.observations[:20, 0])

    def build(**kwargs):
        model = make(STD3, **kwargs)
        model.set_parameters(copy.deepcopy(source.get_parameters()))
        return model

    @th.no_grad()
    def read(model):
        """New statistics change the first layer's weights but not its outputs, so those stand for the layer."""
        with model.policy.average.averaged(model.actor) as actor:
            outputs = actor.mu[0](actor.normalizer(obs))
            return th.cat([x.flatten() for x in (outputs, *actor.mu[1:].parameters())]).double().numpy()

    assert check_against_a_plain_run(build, read=read).policy.pretrained


@pytest.mark.parametrize("algorithm", [SAC, MPO])
def test_a_schedule_that_pushes_the_std_against_its_bound_keeps_the_average(algorithm):
    options = dict(std_source="global", std_bounds=(0.48, 1), std_schedule=dict(final=0.1, steps=60))
    check_against_a_plain_run(lambda **kwargs: make(algorithm, policy_kwargs=options, **kwargs))


def test_set_std_reaches_exploration_and_the_trust_region():
    model = make(MPO, actor_averaging=0.5).learn(40)
    model.policy.set_std(0.3)
    model.logger.dump()
    assert train(model, 1).logger.name_to_value["train/kl_std_ratio"] == pytest.approx(0, abs=0.05)


def test_a_new_call_of_learn_goes_on_with_the_average():
    assert make(STD3, actor_averaging=0.2).learn(60).learn(20)._average.count == 80 - 16


def test_autocast_does_not_mix_the_two_sets_of_weights():
    def run(share):
        model = make(STD3, actor_averaging=share, learning_rate=0.03)
        with th.autocast("cpu"):
            model.learn(40, lambda *_: model.predict(np.array([0.5, 1, 100]), deterministic=True) is not None)
            inside = model.predict(np.array([0.5, 1, 100]), deterministic=True)[0]
        with th.autocast("cpu"):
            np.testing.assert_array_equal(inside, model.predict(np.array([0.5, 1, 100]), deterministic=True)[0])
        return model.replay_buffer.actions

    np.testing.assert_array_equal(run(0.5), run(0))


def test_a_torch_batch_norm_in_an_extractor_is_averaged():
    class Extractor(FlattenExtractor):
        def __init__(self, space):
            super().__init__(space)
            self.flatten = th.nn.BatchNorm1d(self.features_dim)

    options = dict(features_extractor_class=Extractor)
    check_against_a_plain_run(lambda **kwargs: make(STD3, policy_kwargs=options, **kwargs))


def test_a_parameter_that_is_frozen_stays_as_it_is():
    model = make(STD3, actor_averaging=0.5).learn(40)
    frozen = model.actor.mu[0].weight.requires_grad_(False)
    before = frozen.clone()
    model.learn(10, reset_num_timesteps=False)
    assert th.equal(frozen, before)


def test_an_update_that_fails_leaves_the_average_as_it_was():
    model = make(SAC, actor_averaging=0.5).learn(40)
    before = [parameter.clone() for parameter in model.actor.parameters()]
    spoil_rewards(model)
    with pytest.raises(NonFiniteError):
        model.train(4)
    assert all(map(th.equal, before, model.actor.parameters()))


@pytest.mark.parametrize("share", [-0.1, 5000, True, "auto"])
def test_a_share_out_of_range_is_refused(share):
    with pytest.raises(ValueError, match="actor_averaging"):
        make(SAC, actor_averaging=share)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("algorithm", [SAC, STD3])
def test_the_average_of_a_pretrained_actor_keeps_its_actions_under_new_statistics(algorithm, freeze):
    model = make(algorithm, "Pendulum-v1", actor_averaging=0.5, learning_rate=0.02).learn(60)
    model.actor.input_layers()[0].requires_grad_(not freeze)
    model.train(20)
    model.policy.pretrained.fill_(1)
    obs = model.replay_buffer.observations[:60, 0].copy()

    def actions():
        with model.policy.average.training(model.actor):
            trained = model.actor.predict(obs, deterministic=True)[0]
        return np.stack([trained, model.predict(obs, deterministic=True)[0]])

    before, mean = actions(), model.actor.normalizer.parts[0].mean.clone()
    model.policy.observe(obs + 4)
    with model.policy.average.training(model.actor):
        model.policy.commit_statistics()
    assert (model.actor.normalizer.parts[0].mean - mean).min() > 1 and np.abs(before[0] - before[1]).max() > 1e-2
    np.testing.assert_allclose(actions(), before, atol=1e-4)


@each_algorithm
def test_a_callback_predicts_as_the_model_that_it_saves_while_no_step_exchanges_the_weights(algorithm, monkeypatch):
    model, file, obs, writes = make(algorithm, actor_averaging=0.5).learn(30), io.BytesIO(), np.ones((4, 3)), []
    monkeypatch.setattr(averaging, "_write", lambda *args, write=averaging._write: writes.append(write(*args)))
    seen = []

    def callback(*_):
        if model.num_timesteps == 10:
            model.save(file)
            seen.extend(part.predict(obs, deterministic=True)[0] for part in (model, model.actor))
        return True

    model.learn(12, callback)
    assert len(writes) == 2  # at the start and at the end
    np.testing.assert_array_equal(seen[0], load(file).predict(obs, deterministic=True)[0])
    assert not np.allclose(*seen, atol=1e-6)


def test_a_prediction_in_the_middle_of_an_update_reads_the_average():
    """As one from another thread would."""
    model, obs, seen = make(STD3, actor_averaging=0.9, learning_rate=0.05).learn(40), np.ones(3), []
    before = model.predict(obs, deterministic=True)[0]
    model.critic.optimizer.register_step_post_hook(lambda *_: seen.append(model.predict(obs, deterministic=True)[0]))
    model.train(1)
    np.testing.assert_array_equal(seen, [before])


def in_a_callback(model, read):
    """Return what ``read`` gives at the step on which a callback stops the training."""
    seen = []
    model.learn(100, lambda *_: model.num_timesteps < 40 or bool(seen.append(read())))
    return seen[0]


@pytest.mark.parametrize("change", ["list", "method"])
def test_a_callback_predicts_with_the_average_however_a_layer_is_reached(change):
    class Listing(th.nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer, self.listed = layer, [layer]

        def forward(self, x):
            return self.listed[0](x)

    model, observations = make(SAC, learning_rate=0.05, actor_averaging=1), np.ones((2, 3))
    layer = next(module for module in model.actor.modules() if isinstance(module, th.nn.Linear))
    if change == "method":
        layer.forward = lambda x, original=layer.forward: original(x)
    else:
        model.actor.head.trunk[0] = Listing(layer)
    during = in_a_callback(model, lambda: model.predict(observations, deterministic=True)[0])
    np.testing.assert_allclose(during, model.predict(observations, deterministic=True)[0], atol=1e-6)


def test_a_copy_that_a_callback_makes_holds_the_average():
    model = make(SAC, learning_rate=0.05, actor_averaging=1)
    copied = in_a_callback(model, lambda: copy.deepcopy(model.policy))
    th.testing.assert_close([*copied.actor.parameters()], [*model.actor.parameters()])


def test_ctrl_c_inside_an_update_keeps_the_average():
    def interrupt(*_):
        raise KeyboardInterrupt

    model = make(SAC, learning_rate=0.05, actor_averaging=1, policy_delay=1).learn(40)
    average = model.actor.parameters_to_vector()
    model.actor.optimizer.register_step_post_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.learn(5)
    np.testing.assert_allclose(model.actor.parameters_to_vector(), average, atol=1e-6)
