"""The half of an off-policy algorithm that acts in the environment and fills the replay buffer."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from types import MappingProxyType
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, TrainFreq
from stable_baselines3.common.utils import obs_as_tensor, should_collect_more_steps
from stable_baselines3.common.vec_env import VecEnv
from typing_extensions import Self

from sb3_gauss.algorithms.common import Algorithm, is_silent
from sb3_gauss.algorithms.diagnostics import log_replay
from sb3_gauss.algorithms.off_policy.horizon import FAR_GAMMA, FIRST_GAMMA, LateEnds
from sb3_gauss.algorithms.off_policy.noise import LENGTH, ColoredNoise
from sb3_gauss.algorithms.off_policy.random_steps import RandomSteps
from sb3_gauss.algorithms.off_policy.returns import ReturnTracker
from sb3_gauss.checks import check_int, check_number, is_auto
from sb3_gauss.envs.episodes import is_batch, last_observations, time_limits
from sb3_gauss.envs.wrapping import reset_steps
from sb3_gauss.finite import NonFiniteError, check_finite
from sb3_gauss.keys import map_keys, split_keys
from sb3_gauss.networks.actors import HeadActor
from sb3_gauss.policies.off_policy import ActorCritic
from sb3_gauss.replay.buffers import check_fits, end_episodes, is_stock, make_buffer, set_horizon
from sb3_gauss.replay.replay import Replay
from sb3_gauss.storage.buffer_file import read_replay_buffer, write_replay_buffer
from sb3_gauss.storage.files import writing

DEFAULT_WARM_UP = 100


def _sizes(space: spaces.Space) -> dict[str | None, int]:
    return {key: math.prod(part.shape) for key, part in split_keys(space).items()}


class Collector(Algorithm, OffPolicyAlgorithm):
    """SB3's loop of acting, storing and training. Only finite values are stored, and the warm-up happens once."""

    policy: ActorCritic
    train_freq: Any
    noise_color: float
    random_steps: int | str
    reward_scale: float
    actor_averaging: float
    demonstrations: object
    _last_obs: Any

    _earlier_timesteps = 0  # the steps of earlier calls of learn(), which num_timesteps no longer counts
    _noise_state: Sequence[int] = (0, LENGTH)
    _random_state: Mapping[str, int] = MappingProxyType({})
    _horizon_state: dict[str, Any]
    _under_vec_normalize: bool | None = None  # whether VecNormalize normalised observations in the last learn()
    _steps_of_call: int | None = None  # those that the running call of learn() was asked for
    _runs_alone = False  # whether that call has neither a callback nor a user's override, which could change the model

    @abstractmethod
    def _plan_updates(self, updates: float) -> None:
        """Get ready for about this many updates, before the first step of a call of ``learn``."""

    def exploration_noise(self, shape: tuple[int, ...]) -> np.ndarray | float:
        """Return what is added to the normalised actions if the user has given no ``action_noise``."""
        return 0.0

    def standard_noise(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return this step's standard normal draws, which have the model's ``noise_color``."""
        return self._noise.draw(self.noise_color, shape) if self.noise_color else np.random.standard_normal(shape)

    @property
    def gamma(self) -> float:
        """The present discount. Setting it ends the rule of ``gamma="auto"``."""
        return self.__dict__["gamma"]  # where SB3 saves it from, and loads it to

    @gamma.setter
    def gamma(self, value: float) -> None:
        self.__dict__["gamma"], self._horizon_state = value, {}

    @property
    def lifetime_steps(self) -> int:
        """The environment steps of all calls of ``learn``."""
        return self._earlier_timesteps + self.num_timesteps

    @property
    def replay(self) -> Replay:
        """The source of the batches, up to date with the model's attributes."""
        self._replay.use(self.replay_buffer, self.demonstrations, self.n_steps, self.gamma)
        return self._replay

    # Setting up

    def check_arguments(self) -> None:
        super().check_arguments()
        self.learning_starts = check_int("learning_starts", self.learning_starts, 0)
        self.gradient_steps = check_int("gradient_steps", self.gradient_steps, -1)
        if isinstance(self.train_freq, list):  # as YAML gives it
            self.train_freq = tuple(self.train_freq)
        self._convert_train_freq()
        check_int("train_freq", self.train_freq.frequency)
        if self.train_freq.unit.value == "episode" and self.n_envs > 1:
            raise ValueError(
                f"train_freq counts episodes, which needs one environment, not {self.n_envs}. Count steps."
            )
        if not is_auto("random_steps", self.random_steps):
            self.random_steps = check_int("random_steps", self.random_steps, 0)
        self._check_gamma()
        self._check_action_noise()
        self.noise_color = check_number("noise_color", self.noise_color, 0, 2)
        if self.noise_color and not isinstance(self.action_space, spaces.Box):
            raise ValueError(f"noise_color needs a Box action space, not {self.action_space}. Remove it.")

    def _check_gamma(self) -> None:
        if is_auto("gamma", self.gamma):
            self.gamma = FIRST_GAMMA
            if "gamma" not in self.replay_buffer_kwargs:
                self._horizon_state = LateEnds.first_state()
        elif self._was_given("gamma"):
            self.gamma = check_number("gamma", self.gamma, 0, 1)
        else:  # a saved one keeps its rule
            check_number("gamma", self.gamma, 0, 1)

    def _check_action_noise(self) -> None:
        noise = self.action_noise
        if noise is None:
            return
        if not isinstance(self.action_space, spaces.Box):
            raise ValueError(f"action_noise needs a Box action space, not {self.action_space}. Remove it.")
        if not (callable(noise) and hasattr(noise, "reset")):
            raise ValueError(f"action_noise={noise!r} is not valid. Give one of SB3's ActionNoise objects.")
        if isinstance(noise, VectorizedActionNoise):
            if noise.n_envs != self.n_envs:  # the model was saved with another n_envs; learn() vectorises it again
                self.action_noise = noise.base_noise
            noise = noise.base_noise
        # Read the shapes from SB3's attributes, because a trial draw would advance the random number generator.
        shape = self.action_space.shape
        for given in (np.shape(getattr(noise, name, 0)) for name in ("_mu", "_sigma")):
            if any(size not in (1, own) for size, own in zip_longest(given[::-1], shape[::-1], fillvalue=1)):
                raise ValueError(f"action_noise has shape {given}. Give it the actions' shape, {shape}.")

    def _check_stacking(self) -> None:
        outer = self._vec_normalize_env
        if outer is not None and _sizes(outer.observation_space) != _sizes(self.observation_space):
            raise ValueError(
                "A wrapper around VecNormalize, such as VecFrameStack, changes the observations' shape, so the replay "
                "buffer cannot store the raw ones. Make VecNormalize the outermost wrapper, or leave it out."
            )

    def _setup_replay(self) -> None:
        self._replay, self._returns = Replay(self.policy), ReturnTracker(self.n_envs)
        self._noise_state = [0, LENGTH] if self._was_given("seed") else list(self._noise_state)
        self._noise = ColoredNoise(self._noise_state)
        self._random_state = dict(self._random_state)
        self._random = RandomSteps(self._random_state)
        if self.replay_buffer is None:
            self.replay_buffer = make_buffer(self, self.policy.actor.action_space)
        else:  # from an archive that was saved with include=["replay_buffer"]
            self._take_buffer(self.replay_buffer)

    def _take_buffer(self, buffer: ReplayBuffer) -> None:
        check_fits(buffer, self.observation_space, self.policy.actor.action_space, self.n_envs)
        set_horizon(buffer, self.n_steps, self.gamma)
        if isinstance(buffer, HerReplayBuffer):
            buffer.env = self.env
        buffer.device = self.device
        self.replay_buffer = buffer

    def _setup_learn(
        self, total_timesteps: int, callback: MaybeCallback = None, reset_num_timesteps: bool = True, *args: Any
    ) -> tuple[int, BaseCallback]:
        self._begin_learn()
        self._check_stacking()
        if self.noise_color and self.action_noise is not None and not isinstance(self.policy.actor, HeadActor):
            warnings.warn(
                "action_noise replaces this actor's own noise, so noise_color colours only the warm-up. Remove "
                "action_noise, and set exploration_std.",
                stacklevel=3,
            )
        self._check_action_noise()  # it may have been set as an attribute since the model was built
        if self.replay_buffer is None:
            self.replay_buffer = make_buffer(self, self.policy.actor.action_space)
        self.replay.attach(self._environment(), has_reset_steps=reset_steps(self.env) is not None)
        if reset_num_timesteps or self._last_obs is None:
            self.replay.end_episodes()
            self._returns = ReturnTracker(self.n_envs)
        if self._last_obs is None:  # as after set_env
            LateEnds(self._horizon_state).restart()
        if self.lifetime_steps == 0:
            self.policy.note_first_step()
            if self._starts_from_nothing():
                n_inputs = sum(_sizes(self.observation_space).values())
                self._random.start(n_inputs, math.prod(self.policy.scaling.shape), self.learning_starts)
        warm_up = max(self.learning_starts - self.lifetime_steps, 0)
        self._plan_updates(self._updates_in(max(total_timesteps - warm_up, 0)))
        if reset_num_timesteps:
            self._earlier_timesteps += self.num_timesteps
        self._under_vec_normalize = bool(self._keys_of_vec_normalize())
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args)
        self._check_transition(self._last_obs, None)
        return result

    def _starts_from_nothing(self) -> bool:
        """Tell whether a new model has neither knowledge of the task, nor a way of exploring that the user chose."""
        knows = self._acts_in_warm_up() or self.replay.n_stored or self.replay.n_shown
        has_own_way = self.learning_starts != DEFAULT_WARM_UP or self.use_sde or self.action_noise is not None
        return isinstance(self.action_space, spaces.Box) and not (knows or has_own_way)

    def _updates_in(self, steps: int) -> float:
        """Estimate the number of updates in ``steps`` environment steps, assuming episodes of 1,000 steps."""
        frequency, unit = self.train_freq
        steps_per_call = frequency * (self.n_envs if unit.value == "step" else 1000)
        return steps if self.gradient_steps < 0 else steps / steps_per_call * self.gradient_steps

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed as SB3 does. Coloured noise then starts a new sequence."""
        super().set_random_seed(seed)
        if seed is not None and hasattr(self, "_noise"):  # and not while a saved model is set up
            self._noise.restart()

    # The loop

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for ``total_timesteps`` environment steps, and return self. The arguments are SB3's."""
        steps, tb_log_name = total_timesteps, tb_log_name or self.name
        total_timesteps, callback = self._setup_learn(steps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        callback.on_training_start(locals(), globals())
        self._steps_of_call, self._runs_alone = steps, is_silent(callback) and self._is_built_in()
        try:
            with self.policy.average.training(self.policy.actor, resume=self.actor_averaging > 0):
                while self.num_timesteps < total_timesteps:
                    rollout = self.collect_rollouts(
                        self._environment(),
                        callback=callback,
                        train_freq=self.train_freq,
                        replay_buffer=self.replay_buffer,  # type: ignore[arg-type]
                        action_noise=self.action_noise,
                        learning_starts=self.learning_starts,
                        log_interval=log_interval,
                    )
                    if not rollout.continue_training:
                        break
                    gradient_steps = self.gradient_steps if self.gradient_steps >= 0 else rollout.episode_timesteps
                    # Unlike SB3, count the warm-up from the model's first step, so that no later call repeats it.
                    if gradient_steps > 0 and self.lifetime_steps > self.learning_starts:
                        self.train(batch_size=self.batch_size, gradient_steps=gradient_steps)
        finally:
            self._steps_of_call, self._runs_alone = None, False
        self._training_wrappers.update()
        callback.on_training_end()
        return self

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        """Act and store until the next update is due. The local variables have SB3's names, for callbacks to read."""
        num_collected_steps = num_collected_episodes = 0
        continue_training = True
        if self.policy.training:
            self.policy.set_training_mode(False)
        if self.use_sde:
            self.policy.reset_noise(env.num_envs)
        callback.on_rollout_start()
        while should_collect_more_steps(train_freq, num_collected_steps, num_collected_episodes):
            if self.use_sde and self.sde_sample_freq > 0 and num_collected_steps % self.sde_sample_freq == 0:
                self.policy.reset_noise(env.num_envs)
            if not self._runs_alone:
                self._trainer.doubt()
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += env.num_envs
            num_collected_steps += 1
            if not is_silent(callback):
                callback.update_locals(locals())
                if not callback.on_step():
                    self._last_obs = None  # as in SB3 this step is dropped, so the episode cannot go on
                    return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, False)
            self._update_info_buffer(infos, dones)
            self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()
            if dones.any():
                num_collected_episodes += self._end_episodes(dones, action_noise, log_interval)
        callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, continue_training)

    def _end_episodes(self, dones: np.ndarray, action_noise: Any, log_interval: int | None) -> int:
        """Count the episodes that a step has ended, and return their number."""
        resets = reset_steps(self.env)
        ended, before = (dones if resets is None else dones & ~resets).nonzero()[0].tolist(), self._episode_num
        self._episode_num += len(ended)
        if action_noise is not None and ended:
            action_noise.reset(**dict(indices=ended) if len(dones) > 1 else {})
        if log_interval is not None and self._episode_num // log_interval > before // log_interval:
            self.dump_logs()
        return len(ended)

    def _act(self, inputs: Any) -> list[th.Tensor]:
        obs, noise = inputs
        self.policy.set_training_mode(False)
        return [self.policy(obs) if noise is None else self.policy(obs, noise=noise)]

    def _actor_noise(self, draw: Callable[[tuple[int, ...]], np.ndarray]) -> th.Tensor | None:
        """Return the noise for a stochastic actor to sample with, or None if it draws its own or needs none."""
        if not (self.noise_color and isinstance(self.policy.actor, HeadActor)):
            return None
        return th.as_tensor(draw((self.n_envs, *self.policy.scaling.shape)), dtype=th.float32, device=self.device)

    def _unread_by_actor(self) -> list[object]:
        return [*self._bookkeeping(), self.policy.critic, self.policy.critic_target, self.policy.actor_target]

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions for the environment, and in normalised units for the buffer."""
        policy, space = self.policy, self.action_space
        if self._acts_at_random(learning_starts):
            return self._random_action(action_noise, n_envs)
        normalizer = policy.actor.normalizer
        act: Callable[[Any], Sequence[th.Tensor]] = self._trainer.acting
        if not normalizer.active or self.lifetime_steps < learning_starts:  # no update has committed them yet
            policy.commit_statistics()
            self._trainer.doubt()
        if not (normalizer.active or policy.statistics.frozen):  # no graph is worth compiling for this one step
            act = th.no_grad()(self._act)
        scaled = act((obs_as_tensor(self._last_obs, self.device), self._actor_noise(self.standard_noise)))[0].numpy(
            force=True
        )
        if not isinstance(space, spaces.Box):
            return scaled, scaled
        scaled = scaled.reshape(n_envs, *space.shape)
        noise = self.exploration_noise(scaled.shape) if action_noise is None else action_noise()
        scaled = np.minimum(np.maximum(scaled + noise, -1), 1)
        if math.isnan(np.vdot(scaled, scaled)):
            raise NonFiniteError(
                f"The action at step {self.num_timesteps} is NaN, though the observation is finite. "
                "Lower the learning rate, and check the action noise."
            )
        return policy.unscale_action(scaled), scaled

    def _acts_at_random(self, learning_starts: int) -> bool:
        steps = self.lifetime_steps
        if steps < learning_starts and not self._acts_in_warm_up():
            return True
        if self.random_steps != "auto":
            return steps < int(self.random_steps)
        if self._random_state and (self.policy.hand_over.cloned or not is_stock(self._replay.buffer)):
            self._random.end()
        return self._random.go_on(steps, self.replay_buffer)

    def _acts_in_warm_up(self) -> bool:
        """Tell whether the policy is trained, or has gSDE for it. New weights may be a mere initialisation."""
        policy = self.policy
        changed = self.learning_starts == DEFAULT_WARM_UP and bool(policy.pretrained)
        is_trained = changed or self._n_updates > 0 or policy.hand_over.cloned or policy.value_range.started
        return is_trained or (self.use_sde and self.use_sde_at_warmup)

    def _random_action(self, action_noise: ActionNoise | None, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
        space = self.action_space
        has_own_sample = type(space).sample is not spaces.Box.sample or "sample" in vars(space)
        if not isinstance(space, spaces.Box) or (has_own_sample and self.policy.actor.action_space is space):
            return super()._sample_action(self.num_timesteps + 1, action_noise, n_envs)
        shape = n_envs, *space.shape  # the actions are uniform in either case, and stay within action_scale
        color = self.noise_color or float(self._random.is_searching)  # pink noise reaches further
        if color:
            scaled = th.erf(th.as_tensor(self._noise.draw(color, shape)) / math.sqrt(2)).numpy()
        else:
            scaled = space.np_random.uniform(-1, 1, shape)
        scaled = scaled if action_noise is None else np.clip(scaled + action_noise(), -1, 1)
        return self.policy.unscale_action(scaled), scaled

    def _check_transition(self, observation: Any, reward: np.ndarray | None, last: Any = None) -> None:
        try:
            self._check_step(observation, reward)
            if last is not None:
                check_finite("terminal observation", last, self.num_timesteps)
        except NonFiniteError:
            self._last_obs = None  # the next learn() starts from a reset
            raise

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: Any,
    ) -> None:
        """Store a step in the environment's own units, with the last observation of each episode that has ended."""
        outer, obs, cut = self._vec_normalize_env, self._last_obs, time_limits(infos, dones)
        last, ended = last_observations(new_obs, infos, dones) if dones.any() else (None, None)
        self._check_transition(new_obs, reward, last)
        following = new_obs if last is None else last
        self.policy.observe(obs, following)
        if isinstance(replay_buffer, HerReplayBuffer):
            # HER trains on achieved goals in the place of desired ones, which may vary far less, or not at all.
            self.policy.observe(*({**x, "desired_goal": obs["achieved_goal"]} for x in (obs, following)))

        raw_obs, raw_next, raw_reward = obs, following, reward
        if outer is not None:
            raw_obs, raw_next, raw_reward = self._last_original_obs, outer.get_original_obs(), outer.old_reward
            if last is not None:
                for key, part in split_keys(outer.unnormalize_obs(last)).items():
                    split_keys(raw_next)[key][ended] = part[ended]
        if is_batch(infos) and is_stock(replay_buffer):  # its add would read each environment's dict
            replay_buffer.add(raw_obs, raw_next, buffer_action, raw_reward, dones, [{}])
            replay_buffer.timeouts[replay_buffer.pos - 1] = cut & replay_buffer.handle_timeout_termination
        else:
            replay_buffer.add(raw_obs, map_keys(np.copy, raw_next), buffer_action, raw_reward, dones, infos)
        self._last_obs, self._last_original_obs = new_obs, obs if outer is None else outer.get_original_obs()

        resets = reset_steps(self.env)
        self.replay.note_step(len(dones), resets)
        if dones.any():
            self._adapt_gamma(dones if resets is None else dones & ~resets, raw_reward, cut)
        obtained = self._returns.add(reward, raw_reward, dones, cut, self.gamma)
        for value in (obtained if resets is None else obtained[~resets[dones]])[-self._stats_window_size :]:
            self.logger.record_mean("train/discounted_return", self.reward_scale * value)

    def _adapt_gamma(self, ended: np.ndarray, raw_reward: np.ndarray, cut: np.ndarray) -> None:
        """Look further ahead if the episodes call for it."""
        steps, total = self._returns.totals(ended)  # which lack this step
        episodes = steps + 1, total + raw_reward[ended], cut[ended]
        if LateEnds(self._horizon_state).have_stalled(*episodes, len(ended)):
            self.gamma = FAR_GAMMA

    def dump_logs(self) -> None:
        """Write the log as SB3 does, with the diagnostics of the newest transitions."""
        if self.logger.output_formats and self.replay_buffer is not None and self.replay_buffer.size():
            log_replay(self)
            self.logger.record("train/gamma", self.gamma)
        super().dump_logs()

    # Saving and loading

    def _excluded_save_params(self) -> list[str]:
        own = "_replay", "_returns", "_noise", "_random", "_steps_of_call", "_runs_alone"
        return [*super()._excluded_save_params(), *own]

    def save_replay_buffer(self, path: Any) -> None:
        """Save the replay buffer as SB3 does. The old file is replaced only once the new one is complete."""
        with writing(path, "pkl") as file:
            write_replay_buffer(self.replay_buffer, file)

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Load a replay buffer that this package or SB3 saved. It takes this model's ``n_steps`` and ``gamma``.

        :param path: the file
        :param truncate_last_traj: whether to end the episodes that were running when it was saved
        """
        buffer = read_replay_buffer(path)
        if isinstance(buffer, HerReplayBuffer) and self.env is None:
            raise ValueError("A HerReplayBuffer needs the environment. Pass env to load, or call set_env first.")
        self._take_buffer(buffer)
        if truncate_last_traj:
            end_episodes(buffer, self.n_steps)
