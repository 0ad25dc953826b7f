"""Proximal Policy Optimization (Schulman et al. 2017), with a lean rollout and a compiled update."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.distributions import kl_divergence
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import explained_variance
from typing_extensions import Self

from sb3_gauss.accelerate.hardware import resolve_precision
from sb3_gauss.accelerate.step import Stats, Trainer
from sb3_gauss.algorithms import rollout
from sb3_gauss.algorithms.ppo_arguments import PPOArguments
from sb3_gauss.algorithms.return_scale import ReturnScale, standardized
from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.checks import NonFiniteError, check_keys, gradient_norm
from sb3_gauss.policies.on_policy import GaussPolicy
from sb3_gauss.storage.archives import STAMP, inspect_archive, stamp
from sb3_gauss.storage.files import writing

_RATE_STEP, _RATE_RANGE = 1.5, 100.0  # how far adaptive_kl moves the rate in one update, and in all


class Minibatch(NamedTuple):
    """Rows of a rollout. Values, advantages and returns are in the units that the critic learns in."""

    obs: PyTorchObs
    actions: th.Tensor
    old_values: th.Tensor
    old_log_probs: th.Tensor
    advantages: th.Tensor
    returns: th.Tensor
    clip_ranges: th.Tensor  # of the ratio and of the value; as Python numbers, a schedule would compile again


class PPO(PPOArguments):
    """SB3's PPO with :class:`GaussPolicy`, made faster. It takes SB3's arguments in their order, and these.

    :param adaptive_kl: the KL per update that the actor's learning rate is steered to, or None
    :param critic_learning_rate: the critic's own rate: a number, or a function of the remaining progress
    :param normalize_returns: the critic learns standardised returns; ``predict_values`` stays in the reward's units
    :param separate_clipping: ``max_grad_norm`` applies to the actor's and the critic's gradients apart
    :param bounds_coef: the weight of a penalty on a mean outside the action range
    :param precision: "float32"; "bfloat16" for the products of the hidden layers; or "auto", which is bfloat16 where
        the device has it natively
    :param compile: "auto" compiles the update when a compiler works and the planned steps repay it; True compiles or
        raises; False never does
    """

    name: ClassVar[str] = "PPO"
    # What these arguments have become once the model is set up
    device: th.device
    clip_range: Any
    clip_range_vf: Any
    rollout_buffer: Any
    policy_kwargs: dict[str, Any]

    _return_scale = (0.0, 0.0)  # a ReturnScale, as plain data
    _rate_factor = 1.0  # adaptive_kl's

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
        super()._setup_model()
        self.policy_kwargs = options
        is_box = isinstance(self.action_space, spaces.Box)
        if self.bounds_coef and not (is_box and not self.policy.action_dist.squashes_mean):
            raise ValueError("bounds_coef has no meaning for a policy whose mean cannot leave the bounds. Remove it.")
        if self.normalize_returns:
            self.policy.zero_values()  # the only first guess that is right in any units
        self._trainer = Trainer(type(self).__name__, self.device)
        setattr(self, STAMP, stamp(self.name, type(self)))

    def _setup_learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> Any:
        if self.env is None:
            raise ValueError("PPO has no environment to learn in. Pass env to load, or call set_env.")
        weights = sum(parameter.numel() for parameter in self.policy.parameters())
        self._trainer.plan(self.compile, total_timesteps * self.n_epochs / self.batch_size, self.batch_size * weights)
        return super()._setup_learn(total_timesteps, *args, **kwargs)

    def _init_callback(self, *args: Any, **kwargs: Any) -> BaseCallback:
        callback = rollout.DeferringCallback([super()._init_callback(*args, **kwargs)])
        callback.model = self  # the inner callback has been initialised
        return callback

    def collect_rollouts(self, env: Any, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Collect as SB3 does. A ``forward`` or a buffer class of the user's gets SB3's own loop, which calls both."""
        stock_buffer = type(rollout_buffer) in (RolloutBuffer, DictRolloutBuffer)
        if not stock_buffer or getattr(self.policy.forward, "__func__", None) is not GaussPolicy.forward:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        try:
            return rollout.collect(self, env, callback, rollout_buffer, n_rollout_steps)
        except NonFiniteError:
            self._last_obs = None  # the next learn() starts from a reset
            raise

    # One step on a minibatch. These two are functions of tensors, which may be compiled.

    def _objective(self, batch: Minibatch) -> tuple[th.Tensor, Stats]:
        values, log_probs, entropy = self.policy.evaluate_actions(batch.obs, batch.actions)
        values, advantages, (clip, value_clip) = values.flatten(), batch.advantages, batch.clip_ranges
        if self.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_ratio = log_probs - batch.old_log_probs
        ratio = log_ratio.exp()
        policy_loss = -th.minimum(advantages * ratio, advantages * ratio.clamp(1 - clip, 1 + clip)).mean()
        if self.clip_range_vf is not None:
            values = batch.old_values + (values - batch.old_values).clamp(-value_clip, value_clip)
        value_loss = th.nn.functional.mse_loss(values.float(), batch.returns)
        entropy_loss = -(entropy if self.ent_coef else entropy.detach()).mean()
        loss = policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss
        stats = dict(policy_gradient_loss=policy_loss, value_loss=value_loss, entropy_loss=entropy_loss)
        if self.bounds_coef:
            stats["bounds_loss"] = self.policy.excess_of_mean(batch.obs).square().sum(-1).mean()
            loss = loss + self.bounds_coef * stats["bounds_loss"]
        with th.no_grad():
            stats["clip_fraction"] = ((ratio - 1).abs() > clip).float().mean()
            stats["approx_kl"] = (ratio - 1 - log_ratio).mean()
            if self.target_kl is not None:  # as in SB3, the step that goes too far is not taken, nor any later one
                self._trainer.finite.logical_and_(~(stats["approx_kl"] > 1.5 * self.target_kl))
        return loss, {**stats, "loss": loss}

    def _clip(self, gradients: list[Any]) -> list[Any]:
        """Scale the gradients down to ``max_grad_norm``. The actor's come first."""
        split = self._n_actor_parameters if self.separate_clipping else 0
        clipped = []
        for part in (gradients[:split], gradients[split:]):
            found = [gradient for gradient in part if gradient is not None]
            factor = (self.max_grad_norm / (gradient_norm(found) + 1e-6)).clamp(max=1) if found else 1
            clipped += [None if gradient is None else gradient * factor for gradient in part]
        return clipped

    # One update

    @contextmanager
    def _rates(self) -> Iterator[None]:
        """Give actor and critic their rates. The optimizer gets its own groups back, so that SB3's PPO can load it."""
        optimizer, progress = self.policy.optimizer, self._current_progress_remaining
        rate, groups, critic = self.lr_schedule(progress), optimizer.param_groups, set(self.policy.critic_parameters())
        critic_rate = rate if self.critic_learning_rate is None else self.critic_learning_rate
        rates = rate * self._rate_factor, critic_rate(progress) if callable(critic_rate) else critic_rate
        self.logger.record("train/learning_rate", rates[0])
        for group in groups:
            group["lr"] = rates[0]
        optimizer.param_groups = [
            {**group, "params": parameters, "lr": rates[is_critic]}
            for is_critic in (False, True)
            for group in groups
            if (parameters := [p for p in group["params"] if (p in critic) == is_critic])
        ]
        self._n_actor_parameters = sum(p.requires_grad and p not in critic for g in groups for p in g["params"])
        try:
            yield
        finally:
            optimizer.param_groups = groups

    def _minibatches(self, mean: float, std: float, clip_ranges: th.Tensor) -> Iterator[Minibatch]:
        # Cutting up one shuffled copy gives the minibatches that SB3 draws, in less time. Images need too much room.
        is_small = type(self.rollout_buffer) is RolloutBuffer and len(self.rollout_buffer.obs_shape) < 3
        for _ in range(self.n_epochs):
            for data in self.rollout_buffer.get(None if is_small else self.batch_size):
                values, returns = (data.old_values - mean) / std, (data.returns - mean) / std
                actions = rollout.as_scored(data.actions, self.action_space)
                columns = data.observations, actions, values, data.old_log_prob, data.advantages / std, returns
                for rows in zip(*(x.split(self.batch_size) for x in columns), strict=True) if is_small else [columns]:
                    yield Minibatch(*rows, clip_ranges)  # type: ignore[call-arg]

    def _distributions(self, obs: Any) -> list[Any]:
        return list(rollout.in_chunks(self.policy.get_distribution, obs, device=self.device))

    def _adapt_rate(self, obs: Any, old: list[Any]) -> None:
        """Steer the actor's rate by the exact KL from the policy that collected the rollout."""
        self.policy.eval()
        pairs = zip(old, self._distributions(obs), strict=True)
        if isinstance(self.action_space, spaces.Box):
            kl = th.cat([before.normalized.kl(after.normalized) for before, after in pairs]).mean().item()
        else:
            kl = th.cat([kl_divergence(*pair).reshape(len(pair[0].mode()), -1).sum(1) for pair in pairs]).mean().item()
        step = np.clip(math.sqrt(self.adaptive_kl / kl), 1 / _RATE_STEP, _RATE_STEP) if kl > 0 else 1.0  # type: ignore[operator]
        self._rate_factor = float(np.clip(self._rate_factor * step, 1 / _RATE_RANGE, _RATE_RANGE))
        self.logger.record("train/kl", kl)

    def train(self) -> None:
        """Make ``n_epochs`` passes over the rollout."""
        buffer, progress, trainer = self.rollout_buffer, self._current_progress_remaining, self._trainer
        obs = rollout.flat_observations(buffer)
        old = self._distributions(obs) if self.adaptive_kl else []
        scale = ReturnScale(*self._return_scale).updated(buffer.returns) if self.normalize_returns else ReturnScale()
        mean, std = (scale.mean, scale.std) if 0 < scale.std < math.inf else (0.0, 1.0)
        clip, value_clip = self.clip_range(progress), self.clip_range_vf(progress) if self.clip_range_vf else 0.0
        batches = self._minibatches(mean, std, th.tensor([clip, value_clip / std], device=self.device))
        per_epoch, rest = divmod(buffer.returns.size, self.batch_size)

        self.policy.start_update()
        trainer.finite.fill_(True)
        with ExitStack() as stack:
            stack.enter_context(self._rates())
            if self.normalize_returns:
                stack.enter_context(standardized(self.policy.value_net[-1], mean, std))
            history = trainer.steps(self._objective, batches, [self.policy.optimizer], clip=self._clip, alike=not rest)
        logged = {name: th.stack([stats[name] for stats in history]).cpu().numpy() for name in history[0]}
        if not trainer.finite and not logged["approx_kl"][-1] > 1.5 * (self.target_kl or math.inf):
            raise NonFiniteError(
                f"The gradient is not finite at step {self.num_timesteps}. That update was not applied, so the model "
                "is fit to save. Look for huge rewards or observations, or lower the learning rate."
            )
        epochs = math.ceil(len(history) / (per_epoch := per_epoch + bool(rest)))
        if not trainer.finite and self.verbose >= 1:
            print(f"Stopped in epoch {epochs}: the KL, {logged['approx_kl'][-1]:.3f}, is beyond target_kl.")
        self._n_updates += epochs
        self._return_scale = (scale.mean, scale.std)
        if self.adaptive_kl:
            self._adapt_rate(obs, old)

        # As in SB3, the KL is the last epoch's and the loss the last step's.
        logged.update(approx_kl=logged["approx_kl"][(epochs - 1) * per_epoch :], loss=logged["loss"][-1:])
        record = {name: values.mean(dtype=np.float64) for name, values in logged.items()}
        record.update(value_loss=record["value_loss"] * std**2, clip_range=clip)
        record["explained_variance"] = explained_variance(buffer.values.flatten(), buffer.returns.flatten())
        record |= {"clip_range_vf": value_clip} if self.clip_range_vf else {}
        record |= {"std": self.policy.log_std.exp().mean().item()} if hasattr(self.policy, "log_std") else {}
        for name, value in record.items():
            self.logger.record(f"train/{name}", float(value))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    # Saving and loading

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_trainer", "_n_actor_parameters"]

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
        """Load as SB3 does, also an archive of SB3's PPO with ``GaussPolicy``. Open only archives that you trust."""
        path, saved = inspect_archive(path, stamped=False)
        if "n_epochs" not in saved or saved["policy_class"].get("__module__", "").startswith("stable_baselines3"):
            raise ValueError(
                f"{path} was not saved by a PPO with GaussPolicy. Load it with the class that saved it, "
                "or convert a stock PPO with sb3_gauss.from_stock."
            )
        check_keys("PPO.load(...)", kwargs, [*accepted_arguments(cls), *sorted(saved)])
        absent = {name: value for name, value in cls.added_arguments.items() if name not in saved}
        model = super().load(path, env, device, custom_objects, print_system_info, force_reset, **absent | kwargs)
        if kwargs:
            model._check_arguments()
        return model
