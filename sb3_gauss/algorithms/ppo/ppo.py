"""Proximal Policy Optimization (Schulman et al. 2017), with a faster rollout and a compiled update."""

import math
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.distributions import kl_divergence
from stable_baselines3.common.utils import explained_variance
from typing_extensions import Self

from sb3_gauss.accelerate.hardware import resolve_precision
from sb3_gauss.accelerate.step import Stats, Trainer
from sb3_gauss.algorithms.diagnostics import log_rollout
from sb3_gauss.algorithms.ppo import minibatches, rollout
from sb3_gauss.algorithms.ppo.arguments import PPOArguments, check_arguments
from sb3_gauss.algorithms.ppo.losses import smoothness_loss, symmetry_loss
from sb3_gauss.algorithms.ppo.minibatches import Minibatch
from sb3_gauss.algorithms.ppo.popart import ReturnScale, standardized
from sb3_gauss.algorithms.ppo.symmetry import Symmetry, parse_symmetry
from sb3_gauss.arguments import load_arguments
from sb3_gauss.checks import within_memory
from sb3_gauss.envs.vector_env import Infos
from sb3_gauss.envs.wrapping import needs_reset, reset_steps
from sb3_gauss.finite import NonFiniteError, gradient_norm
from sb3_gauss.policies.hand_over import actor_rate, check_raw_observations, kl_limit, mark_actor
from sb3_gauss.storage.archives import STAMP, inspect_archive, stamp
from sb3_gauss.storage.files import writing
from sb3_gauss.storage.training_wrappers import TrainingWrappers

# The largest factor by which adaptive_kl changes the actor's learning rate in one update, and in total.
_RATE_STEP, _RATE_RANGE = 1.5, 100.0


class PPO(PPOArguments):
    """A faster version of SB3's PPO that always uses :class:`GaussPolicy`.

    It takes SB3's arguments in their order, and the following ones by name.

    :param adaptive_kl: if not None, the actor's learning rate adapts so that each update has about this KL divergence
    :param critic_learning_rate: a separate learning rate for the critic, as a number or a schedule
    :param normalize_returns: whether the critic learns standardised returns; ``predict_values`` stays in the
        reward's units
    :param separate_clipping: whether ``max_grad_norm`` applies to the actor's and the critic's gradients separately
    :param bounds_coef: the weight of a penalty on a mean outside the action range
    :param smoothness_coef: the weight of a penalty on the change of the mean from one observation to the next
    :param symmetry: ``dict(observation=, action=, augment=True, loss_coef=0.0)``, with a mirror for each space
    :param precision: "float32", "bfloat16" for the matrix products of the hidden layers, or "auto", which is bfloat16
        if the device supports it in hardware
    :param compile: whether to compile the update. "auto" does so if a compiler works and the run is long enough to
        gain from it. True raises an error if compiling fails
    """

    name: ClassVar[str] = "PPO"
    # The types that these arguments have once the model is set up.
    env: Any
    device: th.device
    clip_range: Any
    clip_range_vf: Any
    rollout_buffer: Any
    policy_kwargs: dict[str, Any]

    _return_scale = (0.0, 0.0)  # the fields of a ReturnScale, which are saved as plain data
    _rate_factor = 1.0  # the factor that adaptive_kl applies to the actor's learning rate
    _resets: Any = None  # [n_steps, n_envs]: True for the steps of the rollout that a VectorEnv spent on a reset

    @property
    def compiled(self) -> bool:
        """Whether the last update ran compiled."""
        return self._trainer.compiled

    def _setup_model(self) -> None:
        if not hasattr(self, "action_space"):
            raise ValueError("PPO needs an environment. Pass env, or use PPO.load.")
        if "precision" in (options := self.policy_kwargs):
            raise ValueError("policy_kwargs has precision. Pass it to the algorithm: PPO(..., precision=...).")
        self._precision = resolve_precision(self.precision, self.device)
        self.policy_kwargs = dict(options, precision=self._precision)
        with within_memory("n_steps", self.n_steps):
            super()._setup_model()
        self.policy_kwargs = options
        is_box = isinstance(self.action_space, spaces.Box)
        if self.bounds_coef and (not is_box or self.policy.action_net.bounds_mean):
            raise ValueError("bounds_coef has no meaning for a policy whose mean cannot leave the bounds. Remove it.")
        if self.smoothness_coef and not is_box:
            raise ValueError(f"smoothness_coef needs a Box action space, not {self.action_space}. Remove it.")
        if self.smoothness_coef and self.n_steps < 2:
            raise ValueError("smoothness_coef needs two consecutive steps in a rollout. Raise n_steps.")
        self._symmetry = parse_symmetry(self.symmetry, self.observation_space, self.action_space, self.device)
        self._action_shape = self.action_space.shape or ()  # torch.compile cannot trace a Gymnasium space
        if self.normalize_returns:
            self.policy.zero_values()  # any other initial value would depend on the reward's units
        self._trainer = Trainer(type(self).__name__, self.device)
        setattr(self, STAMP, stamp(self.name, type(self)))

    def learn(self, *args: Any, **kwargs: Any) -> Self:
        """Train as SB3's PPO does, with the same arguments, and return self."""
        super().learn(*args, **kwargs)
        self._training_wrappers.update()
        return self

    def _setup_learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> Any:
        if self.env is None:
            raise ValueError("PPO has no environment to learn in. Pass env to load, or call set_env.")
        if self._symmetry and getattr(self._vec_normalize_env, "norm_obs", False):
            raise ValueError(
                "symmetry mirrors raw observations, and VecNormalize returns normalised ones. "
                "Give it norm_obs=False: the policy normalises observations itself."
            )
        if self.policy.hand_over is not None:
            check_raw_observations(self)
        self._training_wrappers = TrainingWrappers(self.env)
        if needs_reset(self.env):
            self._last_obs = None
        weights = sum(parameter.numel() for parameter in self.policy.parameters())
        self._trainer.plan(self.compile, total_timesteps * self.n_epochs / self.batch_size, self.batch_size * weights)
        if self._trainer.will_compile:
            self._rehearse()
        return super()._setup_learn(total_timesteps, *args, **kwargs)

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        """Stop at 0. The last rollout may overshoot the total, and a linear schedule would then turn negative."""
        super()._update_current_progress_remaining(min(num_timesteps, total_timesteps), total_timesteps)

    def _rehearse(self) -> None:
        """Compile the step now, for each size of minibatch in a blank rollout, so that it does not stall an episode."""
        with self._trainer.rehearsal(self.policy), self.policy.as_in_update(), self._groups(0.0, 0.0):
            blank = minibatches.blank_rollout(self.rollout_buffer, self.batch_size)
            for batch in self._minibatches(blank, 1, None, 0.0, 1.0, th.zeros(2, device=self.device)):
                self._trainer.steps(self._objective, [batch], [self.policy.optimizer], clip=self._clip)

    def _init_callback(self, *args: Any, **kwargs: Any) -> BaseCallback:
        callback = rollout.DeferringCallback([super()._init_callback(*args, **kwargs)])
        callback.model = self  # init_callback would initialise the inner callback a second time
        return callback

    def collect_rollouts(self, env: Any, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Fill the rollout buffer, with the fast loop if possible and with SB3's own loop otherwise."""
        self._resets = None if reset_steps(env) is None else np.zeros((n_rollout_steps, env.num_envs), bool)
        self.policy.infers_rollouts = not rollout.can_collect(self.policy, rollout_buffer)
        collect = PPOArguments.collect_rollouts if self.policy.infers_rollouts else rollout.collect
        try:
            goes_on = collect(self, env, callback, rollout_buffer, n_rollout_steps)
        except NonFiniteError:
            self._last_obs = None  # the next learn() starts from a reset
            raise
        if goes_on:
            log_rollout(self, self._resets)
        elif self._resets is not None:
            # The step at which a callback stops is discarded. It may have ended an episode, so start from a reset.
            self._last_obs = None
        return goes_on

    def _update_info_buffer(self, infos: Any, dones: np.ndarray | None = None) -> None:
        """Record the finished episodes and the resets of a step. Both loops call this before they store the step."""
        if self._resets is not None:
            self._resets[self.rollout_buffer.pos] = reset_steps(self.env)
        if isinstance(infos, Infos) and not infos.made:  # build only as many dicts as the log keeps
            ended = infos.ended.nonzero()[0][-self._stats_window_size :]
            infos, dones = [infos.own(index) | {"episode": infos.episode(index)} for index in ended], infos.ended[ended]
        super()._update_info_buffer(infos, dones)

    # The methods below make up one gradient step. They may be compiled, so they use only tensor operations.

    def _objective(self, batch: Minibatch) -> tuple[th.Tensor, Stats]:
        original, symmetry, (clip, value_clip) = batch, self._symmetry, batch.clip_ranges
        if symmetry is not None and symmetry.augment:
            batch = minibatches.with_mirror_image(batch, self._mirror_actions(symmetry, batch.actions))
        values, log_probs, entropy = self.policy.evaluate_actions(batch.obs, batch.actions)
        values, advantages = values.flatten(), batch.advantages
        if self.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_ratio = log_probs - batch.old_log_probs
        ratio = log_ratio.exp()
        policy_loss = -th.minimum(advantages * ratio, advantages * ratio.clamp(1 - clip, 1 + clip)).mean()
        if self.clip_range_vf is not None:
            values = batch.old_values + (values - batch.old_values).clamp(-value_clip, value_clip)
        value_loss = th.nn.functional.mse_loss(values.float(), batch.returns)
        entropy = -log_probs if entropy is None else entropy  # SB3's estimate for a policy that has no closed form
        stats = dict(policy_gradient_loss=policy_loss, value_loss=value_loss, entropy_loss=-entropy.mean())
        stats |= self._penalties(original)
        loss = policy_loss
        for name, weight in original.weights.items():
            loss = loss + weight * stats[name]
        with th.no_grad():
            ratio, log_ratio = (x[: original.actions.shape[0]] for x in (ratio, log_ratio))  # drop the mirror images
            stats["clip_fraction"] = ((ratio - 1).abs() > clip).float().mean()
            stats["approx_kl"] = (ratio - 1 - log_ratio).mean()
            if self.target_kl is not None:  # as in SB3, skip the step that exceeds the limit and all later ones
                self._trainer.finite.logical_and_(~(stats["approx_kl"] > 1.5 * self.target_kl))
        return loss, {**stats, "loss": loss}

    def _mirror_actions(self, symmetry: Symmetry, actions: th.Tensor) -> th.Tensor:
        image = symmetry.action(actions.reshape(actions.shape[0], *self._action_shape).to(symmetry.action_dtype))
        return image.reshape(actions.shape).to(actions.dtype)

    def _penalties(self, batch: Minibatch) -> Stats:
        """Return each penalty on the actor's mean that has a weight."""
        policy, symmetry, penalties = self.policy, self._symmetry, {}
        if "bounds_loss" in batch.weights:
            penalties["bounds_loss"] = policy.excess_of_mean(batch.obs).square().sum(-1).mean()
        if "smoothness_loss" in batch.weights or "symmetry_loss" in batch.weights:
            mean = policy.normalized_action(batch.obs)
        if "smoothness_loss" in batch.weights:
            next_mean = policy.normalized_action(batch.next_obs)
            penalties["smoothness_loss"] = smoothness_loss(mean, next_mean, batch.has_next)
        if symmetry is not None and "symmetry_loss" in batch.weights:
            image = policy.scaling.from_env(self._mirror_actions(symmetry, policy.scaling.to_env(mean.detach())))
            penalties["symmetry_loss"] = symmetry_loss(policy.normalized_action(batch.mirrored_obs), image)
        return penalties

    def _clip(self, gradients: list[Any]) -> list[Any]:
        """Scale the gradients down to ``max_grad_norm``. The actor's gradients come first in the list."""
        split = self._n_actor_parameters if self.separate_clipping else 0
        clipped = []
        for part in (gradients[:split], gradients[split:]):
            found = [gradient for gradient in part if gradient is not None]
            factor = (self.max_grad_norm / (gradient_norm(found) + 1e-6)).clamp(max=1) if found else 1
            clipped += [None if gradient is None else gradient * factor for gradient in part]
        return clipped

    # The methods below make up one update, which is several epochs of gradient steps on a rollout.

    def _rates(self) -> AbstractContextManager[None]:
        """Return a context in which the actor and the critic have their learning rates for this update."""
        optimizer, critic_rate = self.policy.optimizer, self.critic_learning_rate
        self._update_learning_rate(optimizer)  # a subclass may override this to give each group its own rate
        factor = (self._rate_factor if self.adaptive_kl else 1.0) * actor_rate(self.policy)
        if callable(critic_rate):
            critic_rate = critic_rate(self._current_progress_remaining)
        self.logger.record("train/learning_rate", factor * optimizer.param_groups[0]["lr"])
        return self._groups(factor, critic_rate)

    @contextmanager
    def _groups(self, factor: float, critic_rate: float | None) -> Iterator[None]:
        """Split the optimizer's parameter groups into the actor's, whose rate gets a ``factor``, and the critic's.

        The original groups are restored after the block, so that SB3's PPO can load the saved optimizer.
        """
        optimizer = self.policy.optimizer
        groups, critic = optimizer.param_groups, set(self.policy.critic_parameters())

        def rate(group: dict[str, Any], is_critic: bool) -> float:
            if is_critic:
                return group["lr"] if critic_rate is None else critic_rate
            return factor * group["lr"]

        optimizer.param_groups = [
            {**group, "params": parameters, "lr": rate(group, is_critic)}
            for is_critic in (False, True)
            for group in groups
            if (parameters := [p for p in group["params"] if (p in critic) == is_critic])
        ]
        self._n_actor_parameters = sum(p.requires_grad and p not in critic for g in groups for p in g["params"])
        try:
            yield
        finally:
            for group in groups:  # some optimizers keep state in their groups, such as a step count
                own = set(group["params"])
                stepped = next((split for split in optimizer.param_groups if split["params"][0] in own), group)
                group.update(stepped, params=group["params"], lr=group["lr"])
            optimizer.param_groups = groups

    def _minibatches(
        self, buffer: Any, n_epochs: int, resets: Any, mean: float, std: float, clip_ranges: th.Tensor
    ) -> Iterator[Minibatch]:
        symmetry, pairs = self._symmetry, bool(self.smoothness_coef)
        optional = dict(
            entropy_loss=self.ent_coef,
            bounds_loss=self.bounds_coef,
            smoothness_loss=self.smoothness_coef,
            symmetry_loss=symmetry and symmetry.loss_coef,
        )
        used = {name: x for name, x in optional.items() if x} | dict(value_loss=self.vf_coef)
        weights = {name: th.tensor(float(x), device=self.device) for name, x in used.items()}
        for batch in minibatches.draw(buffer, n_epochs, self.batch_size, mean, std, resets, pairs):
            image = symmetry and minibatches.mirrored(symmetry.observation, batch.obs, self.observation_space)
            yield batch._replace(mirrored_obs=image, clip_ranges=clip_ranges, weights=weights)

    def _distributions(self, obs: Any) -> list[Any]:
        return list(rollout.in_chunks(self.policy.get_distribution, obs, device=self.device))

    def _kl(self, obs: Any, old: list[Any]) -> float:
        """Return the exact KL divergence from the policy that collected the rollout to the current one."""
        self.policy.eval()
        pairs = zip(old, self._distributions(obs), strict=True)
        if isinstance(self.action_space, spaces.Box):
            return th.cat([before.normalized.kl(after.normalized) for before, after in pairs]).mean().item()
        return th.cat([kl_divergence(*pair).reshape(len(pair[0].mode()), -1).sum(1) for pair in pairs]).mean().item()

    def _adapt_rate(self, kl: float) -> None:
        """Adapt the actor's learning rate to the KL divergence of an update.

        While a cloned policy trains at a reduced rate, the target is reduced too, or this would undo the reduction.
        """
        wanted = self.adaptive_kl * actor_rate(self.policy) ** 2  # type: ignore[operator]
        step = np.clip(math.sqrt(wanted / kl), 1 / _RATE_STEP, _RATE_STEP) if kl > 0 and wanted else 1.0
        self._rate_factor = float(np.clip(self._rate_factor * step, 1 / _RATE_RANGE, _RATE_RANGE))
        self.logger.record("train/kl", kl)

    def train(self) -> None:
        """Make ``n_epochs`` passes over the rollout."""
        buffer, progress, trainer = self.rollout_buffer, self._current_progress_remaining, self._trainer
        obs = rollout.flat_observations(buffer)
        limit = kl_limit(self.policy)
        old = self._distributions(obs) if self.adaptive_kl or limit else []
        keep_move = mark_actor(self.policy) if limit else None
        values, returns = (minibatches.transitions(buffer, x, self._resets) for x in (buffer.values, buffer.returns))
        scale = ReturnScale(*self._return_scale).updated(returns, values) if self.normalize_returns else ReturnScale()
        mean, std = (scale.mean, scale.std) if 0 < scale.std < math.inf else (0.0, 1.0)
        clip, value_clip = self.clip_range(progress), self.clip_range_vf(progress) if self.clip_range_vf else 0.0
        batches = self._minibatches(
            buffer, self.n_epochs, self._resets, mean, std, th.tensor([clip, value_clip / std], device=self.device)
        )
        per_epoch = math.ceil(buffer.returns.size / self.batch_size)
        alike = rollout.is_stock(buffer) and buffer.returns.size % self.batch_size == 0  # all minibatches have one size

        self.policy.start_update()
        trainer.finite.fill_(True)
        with ExitStack() as stack:
            stack.enter_context(self._rates())
            if self.normalize_returns:
                stack.enter_context(standardized(self.policy.value_layers()[-1], mean, std))
            history = trainer.steps(self._objective, batches, [self.policy.optimizer], clip=self._clip, alike=alike)
        logged = {name: th.stack([stats[name] for stats in history]).cpu().numpy() for name in history[0]}
        if not trainer.finite and not logged["approx_kl"][-1] > 1.5 * (self.target_kl or math.inf):
            raise NonFiniteError(
                f"The gradient is not finite at step {self.num_timesteps}. That update was not applied, so the model "
                "is safe to save. Look for huge rewards or observations, or lower the learning rate."
            )
        if trainer.finite:  # every epoch was completed, and a custom buffer may yield any number of minibatches
            per_epoch = math.ceil(len(history) / self.n_epochs)
        epochs = math.ceil(len(history) / per_epoch)
        if not trainer.finite and self.verbose >= 1:
            print(f"Stopped in epoch {epochs}: a KL divergence of {logged['approx_kl'][-1]:.3f} exceeds target_kl.")
        self._n_updates += epochs
        self._return_scale = (scale.mean, scale.std)
        kl = self._kl(obs, old) if old else 0.0
        if self.adaptive_kl:
            self._adapt_rate(kl)
        if keep_move and limit and kl > limit:
            keep_move(math.sqrt(limit / kl))
        if self.policy.hand_over is not None:
            self.policy.hand_over.critic_steps += len(history)

        # As in SB3, log the KL divergence of the last epoch and the loss of the last step.
        logged.update(approx_kl=logged["approx_kl"][(epochs - 1) * per_epoch :], loss=logged["loss"][-1:])
        record = {name: values.mean(dtype=np.float64) for name, values in logged.items()}
        record.update(value_loss=record["value_loss"] * std**2, clip_range=clip)
        record["explained_variance"] = explained_variance(values, returns)
        record |= {"clip_range_vf": value_clip} if self.clip_range_vf else {}
        record |= {"std": self.policy.log_std.exp().mean().item()} if hasattr(self.policy, "log_std") else {}
        for name, value in record.items():
            self.logger.record(f"train/{name}", float(value))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    # Saving and loading

    def _excluded_save_params(self) -> list[str]:
        derived = "_trainer", "_n_actor_parameters", "_symmetry", "_action_shape", "_resets"
        return [*super()._excluded_save_params(), *derived]

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """Save the model as SB3 does. The old file is replaced only once the new one is complete."""
        with writing(path, "zip") as file:
            super().save(file, *args, **kwargs)

    @classmethod
    def load(
        cls,
        path: Any,
        env: Any = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load a model that was saved by this class, or by SB3's PPO with ``GaussPolicy``.

        The arguments are SB3's. An archive contains pickles, so open only those that you trust.
        """
        path, saved = inspect_archive(path, stamped=False)
        if "n_epochs" not in saved or saved["policy_class"].get("__module__", "").startswith("stable_baselines3"):
            raise ValueError(
                f"{path} was not saved by a PPO with GaussPolicy. Load it with the class that saved it, "
                "or convert a stock PPO with sb3_gauss.from_stock."
            )
        arguments = check_arguments(load_arguments(cls, saved, kwargs))
        custom_objects = custom_objects and check_arguments(custom_objects)
        with warnings.catch_warnings():  # the policy takes its saved action_scale only with its weights
            warnings.filterwarnings("ignore", "The bounds of .* may be a placeholder")
            return super().load(path, env, device, custom_objects, print_system_info, force_reset, **arguments)
