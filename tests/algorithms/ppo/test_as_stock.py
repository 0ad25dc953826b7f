"""With SB3's settings, ``sb3_gauss.PPO`` makes the same updates as SB3's PPO."""

import inspect
import pickle

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import sb3_gauss
from sb3_gauss import PPO, GaussPolicy
from sb3_gauss.distributions import FAMILIES
from tests.algorithms.off_policy.support import camera_space
from tests.algorithms.ppo.support import make, make_as_stock, make_stock
from tests.envs import SpacesEnv, box
from tests.policies.support import assert_round_trips, assert_same_actions, observations


def falling(first):
    return lambda remaining: first * (0.5 + remaining)


def in_spaces(observation_space=None, action_space=None, **kwargs):
    return dict(kwargs, env=lambda: SpacesEnv(observation_space, action_space))


class DecayingSGD(th.optim.Optimizer):
    """Keeps its step count in the parameter groups, as Prodigy and the schedule-free optimizers do."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, dict(lr=lr, count=0))

    @th.no_grad()
    def step(self):
        for group in self.param_groups:
            group["count"] += 1
            for parameter in group["params"]:
                parameter.sub_(parameter.grad, alpha=group["lr"] / group["count"])


KEYS = spaces.Dict(camera=camera_space(), state=box([0, 0], [1, 9]), gear=spaces.Discrete(3))
CASES = {
    "default": {},
    "every_argument": dict(
        learning_rate=falling(1e-2),
        clip_range=falling(0.02),
        clip_range_vf=falling(0.01),
        ent_coef=0.1,
        vf_coef=0.3,
        max_grad_norm=0.1,
        normalize_advantage=False,
        gamma=0.9,
        policy_kwargs=dict(std_source="head", std_schedule=dict(final=0.5, steps=40), share_features_extractor=False),
    ),
    "uneven_batches": dict(batch_size=7),
    "target_kl": dict(target_kl=1e-3, n_epochs=5),
    "full": dict(policy_kwargs=dict(covariance="full", net_arch=dict(shared=[4], pi=[4], vf=[4]))),
    **{name: dict(policy_kwargs=dict(distribution=name), ent_coef=0.01) for name in FAMILIES if name != "gaussian"},
    "matrix": in_spaces(spaces.Box(0, 1, (2, 3)), spaces.Box(-1, 3, (2, 2), np.float64)),
    "discrete": in_spaces(spaces.Discrete(4), spaces.Discrete(3)),
    "multi_discrete": in_spaces(spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([2, 3])),
    "multi_binary": in_spaces(None, spaces.MultiBinary(3)),
    "keys": in_spaces(KEYS, learning_rate=1e-4, policy_kwargs=dict(features_extractor_kwargs=dict(cnn_output_dim=4))),
    "rmsprop": dict(learning_rate=1e-3, policy_kwargs=dict(optimizer_class=th.optim.RMSprop)),
}


def assert_same_as_stock(env=SpacesEnv, normalize=False, compile=False, device="cpu", **kwargs):
    """Each model collects its own two rollouts from the same seed, so this compares the rollouts too."""
    models = []
    for build, own in ((make_stock, {}), (make_as_stock, dict(compile=compile))):
        wrapped = make_vec_env(env, 2)
        model = build(VecNormalize(wrapped) if normalize else wrapped, **own, device=device, **kwargs)
        model.policy.statistics.scaled_outside = [None] * normalize  # only our loop tells the policy of the wrapper
        if model.policy.statistics.width:  # the two loops estimate the first statistics differently, so fix them
            model.policy.fit_normalizer(observations(model.policy))
        model.policy.load_from_vector(1.01 * model.policy.parameters_to_vector())
        start = model.policy.parameters_to_vector()
        model.set_random_seed(1)
        models.append(model.learn(64))
    stock, ours = models
    assert ours.compiled == compile and np.abs(stock.policy.parameters_to_vector() - start).max() > 1e-4
    np.testing.assert_allclose(ours.policy.parameters_to_vector(), stock.policy.parameters_to_vector(), atol=3e-5)
    assert ours.logger.name_to_value == pytest.approx(stock.logger.name_to_value, rel=2e-3, abs=1e-5)
    return ours


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize("case", CASES)
def test_two_updates_equal_sb3s(case):
    model = assert_same_as_stock(**CASES[case])
    assert (model._n_updates < 2 * model.n_epochs) == (case == "target_kl")


def test_an_optimizer_keeps_the_state_that_it_stores_in_its_groups():
    model = assert_same_as_stock(learning_rate=0.1, policy_kwargs=dict(optimizer_class=DecayingSGD))
    assert [group["count"] for group in model.policy.optimizer.param_groups] == [16]


def test_a_subclass_sets_the_rate_of_each_group_as_in_sb3(monkeypatch):
    def own_rates(model, optimizer):
        for group, rate in zip(optimizer.param_groups, (0.3, 0.05), strict=True):
            group["lr"] = rate
        model.logger.record("train/learning_rate", 0.3)

    monkeypatch.setattr(sb3.PPO, "_update_learning_rate", own_rates)

    class TwoGroups(th.optim.SGD):
        def __init__(self, parameters, lr):
            first, *others = parameters
            super().__init__([dict(params=[first]), dict(params=others)], lr=lr)

    assert_same_as_stock(policy_kwargs=dict(optimizer_class=TwoGroups))


def test_two_updates_equal_sb3s_under_vec_normalize():
    assert_same_as_stock(normalize=True)


needs_cuda = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_two_compiled_updates_equal_sb3s_and_a_bad_one_is_not_applied(device, compiler):
    model = assert_same_as_stock(compile=True, device=device, **CASES["every_argument"])
    before = model.policy.parameters_to_vector()
    model.rollout_buffer.advantages[:] = np.nan
    with pytest.raises(sb3_gauss.NonFiniteError, match="gradient is not finite"):
        model.train()
    assert model.compiled and (model.policy.parameters_to_vector() == before).all()


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize("case", [case for case in CASES if case not in ("default", "every_argument", "matrix")])
def test_every_family_and_space_is_traced_whole(case, traced):
    assert_same_as_stock(compile=True, **CASES[case])
    assert len(traced) == 1 + (case == "uneven_batches")


def test_it_takes_sb3s_arguments_in_their_order():
    stock, ours = (list(inspect.signature(algorithm).parameters.values()) for algorithm in (sb3.PPO, PPO))
    assert [p.name for p in ours if p.kind is p.POSITIONAL_OR_KEYWORD] == [p.name for p in stock]


def test_only_the_documented_defaults_differ_from_sb3s():
    ours, stock = inspect.signature(PPO).parameters, inspect.signature(sb3.PPO).parameters
    assert {name for name in stock if ours[name].default != stock[name].default} == {"gae_lambda"}


def test_a_script_written_for_sb3s_ppo(tmp_path):
    options = dict(net_arch=[dict(pi=[8], vf=[8])], activation_fn=th.nn.Tanh, log_std_init=-1, ortho_init=False)
    model = PPO(sb3.ppo.MlpPolicy, "Pendulum-v1", 1e-3, 32, 16, policy_kwargs=options, tensorboard_log=str(tmp_path))
    evaluation = EvalCallback(
        make_vec_env("Pendulum-v1", env_kwargs=dict(max_episode_steps=5)), eval_freq=20, verbose=0
    )
    model.learn(64, evaluation, progress_bar=True).save(tmp_path / "model")
    assert type(model.policy) is GaussPolicy and np.isfinite(evaluation.best_mean_reward)
    assert PPO.load(tmp_path / "model", model.get_env()).learn(32, reset_num_timesteps=False).num_timesteps == 96
    assert (tmp_path / "PPO_1").is_dir()


@pytest.mark.parametrize(("policy", "side", "features"), [("MlpPolicy", 7, 7 * 7 * 3), ("CnnPolicy", 36, 512)])
def test_the_policys_name_chooses_how_an_image_is_read(policy, side, features, tmp_path):
    model = make(SpacesEnv(spaces.Box(0, 255, (side, side, 3), np.uint8)), policy).learn(16)
    assert assert_round_trips(model, tmp_path).policy.features_dim == features


class Recorder(BaseCallback):
    def __init__(self, read):
        super().__init__()
        self.read, self.seen = read, []

    def _on_step(self):
        self.seen.append({name: np.array(self.read(self.locals, name)) for name in self.names})
        return True

    def _on_rollout_end(self):
        self.seen.append(dict(values=self.locals["values"], returns=self.locals["rollout_buffer"].returns.copy()))

    names = (
        "values",
        "log_probs",
        "actions",
        "clipped_actions",
        "obs_tensor",
        "new_obs",
        "rewards",
        "dones",
        "n_steps",
    )


@pytest.mark.parametrize(
    "read",
    [lambda found, name: found[name], lambda found, name: found.get(name), lambda found, name: {**found}[name]],
    ids=["index", "get", "copy"],
)
def test_a_callback_finds_sb3s_locals(read):
    seen = []
    for build in (make_stock, make_as_stock):
        model, recorder = build(policy_kwargs=dict(normalize_observations=False)), Recorder(read)
        model.learn(16, CallbackList([recorder, EveryNTimesteps(4, nested := Recorder(read))]))
        seen.append(recorder.seen + [step for step in nested.seen if "actions" in step])
    assert len(seen[1]) == 21
    th.testing.assert_close(*seen, rtol=1e-4, atol=1e-4)


def test_a_callback_that_only_receives_updates_of_the_locals_finds_the_values():
    parent, child = Recorder(dict.get), Recorder(dict.get)
    parent.update_child_locals, parent._on_step = child.update_locals, child._on_step
    buffer = make(policy_kwargs=dict(normalize_observations=False), learning_rate=0.0).learn(16, parent).rollout_buffer
    np.testing.assert_allclose([step["log_probs"].item() for step in child.seen], buffer.log_probs.ravel(), rtol=1e-5)


def test_a_callback_can_change_the_reward_and_stop_the_run():
    model = make(gamma=0.0)
    model.learn(100, lambda found, _: found["rewards"].fill(7) or model.num_timesteps < 20)
    assert model.num_timesteps == 20 and (model.rollout_buffer.rewards[:3] == 7).all()


def test_a_rollout_leaves_the_critic_until_its_end():
    model, rows = make(), []
    model.policy.value_net.register_forward_hook(lambda _, inputs, values: rows.append(len(values)))
    model.learn(16)
    assert rows == [16, 3, 1, 8, 8, 8, 8]  # the rollout, its time limits, its last observation, and the minibatches


class Greedy(GaussPolicy):
    def forward(self, obs, deterministic=False):
        actions, values, log_probs = super().forward(obs)
        return th.zeros_like(actions), values, log_probs


class Counting(RolloutBuffer):
    def add(self, *args):
        self.last_value = args[4]
        super().add(*args)


def test_a_forward_or_a_buffer_of_the_users_is_called():
    assert not make(policy=Greedy).learn(16).rollout_buffer.actions.any()
    assert make(rollout_buffer_class=Counting).learn(32).rollout_buffer.last_value.any()


class Doubled(GaussPolicy):
    def extract_features(self, obs, features_extractor=None):
        return 2 * super().extract_features(obs, features_extractor)


class WithoutEntropy(GaussPolicy):
    def evaluate_actions(self, obs, actions):
        return *super().evaluate_actions(obs, actions)[:2], None


@pytest.mark.parametrize("policy", [Doubled, WithoutEntropy])
def test_a_subclass_of_the_policy_trains_as_under_sb3(policy):
    assert_same_as_stock(policy=policy, ent_coef=0.1)


class Filtering(RolloutBuffer):
    """Yields one minibatch fewer than SB3's buffer, and a short one last."""

    def get(self, batch_size):
        first, second, third, _ = super().get(batch_size)
        yield from (first, second, type(third)(*(column[:3] for column in third)))


def test_a_buffer_may_yield_minibatches_of_any_size_and_number(traced):
    model = assert_same_as_stock(compile=True, rollout_buffer_class=Filtering, n_epochs=4)
    assert model._n_updates == 8


def test_a_scalar_action_reaches_the_environment_as_a_scalar():
    make(env := SpacesEnv(action_space=spaces.Box(-1, 1, ()))).learn(16)
    assert {np.shape(action) for action in env.actions} == {()}


def test_an_archive_opens_in_all_three_ways_and_learns_on(tmp_path):
    model = make(critic_learning_rate=0.02, adaptive_kl=0.01, normalize_returns=True).learn(48)
    ours, stock = assert_round_trips(model, tmp_path), sb3.PPO.load(tmp_path / "model", SpacesEnv(), device="cpu")
    assert type(sb3_gauss.load(tmp_path / "model")) is PPO
    assert (ours._return_scale, ours._rate_factor) == (list(model._return_scale), model._rate_factor)
    assert_same_actions(stock.policy, model.policy)
    batch = th.tensor(observations(model.policy))
    assert th.equal(stock.policy.predict_values(batch), model.policy.predict_values(batch))
    th.testing.assert_close(stock.policy.optimizer.state_dict()["state"], model.policy.optimizer.state_dict()["state"])
    assert stock.learn(16, reset_num_timesteps=False)._n_updates == 8
    assert pickle.loads(pickle.dumps(model)).learn(16, reset_num_timesteps=False)._n_updates == 8


def test_an_archive_of_sb3s_ppo_goes_on_as_sb3s_algorithm(tmp_path):
    make_stock().learn(16).save(tmp_path / "gauss")
    make_stock(policy="MlpPolicy").save(tmp_path / "stock")
    ours, stock = (kind.load(tmp_path / "gauss", SpacesEnv(), "cpu").learn(16).policy for kind in (PPO, sb3.PPO))
    np.testing.assert_allclose(ours.parameters_to_vector(), stock.parameters_to_vector(), atol=1e-4)
    with pytest.raises(ValueError, match="from_stock"):
        PPO.load(tmp_path / "stock")


def test_a_failed_save_leaves_the_last_good_file(tmp_path, monkeypatch):
    model = make()
    model.save(tmp_path / "model")
    good = (tmp_path / "model.zip").read_bytes()
    monkeypatch.setattr(th, "save", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [good]


def test_cnn_policy_refuses_what_is_no_image_as_in_sb3():
    env = gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1"), lambda _: np.zeros((1, 40, 40), np.float32), gym.spaces.Box(0, 1, (1, 40, 40))
    )
    with pytest.raises(ValueError, match="normalize_images=False"):
        PPO("CnnPolicy", env)
    assert PPO("CnnPolicy", env, policy_kwargs=dict(normalize_images=False)).policy.features_dim == 512
