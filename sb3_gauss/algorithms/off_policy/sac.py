"""Soft actor-critic (Haarnoja et al. 2018; arXiv 1812.05905), by default with a normalised categorical critic."""

import math
import warnings
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NoReturn

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_gauss.accelerate.step import Stats
from sb3_gauss.algorithms.off_policy.arguments import EXTRACTORS
from sb3_gauss.algorithms.off_policy.base import OffPolicyActorCritic
from sb3_gauss.arguments import fields_as_arguments
from sb3_gauss.checks import check_int, check_number
from sb3_gauss.networks.critic import Batch, NextActions
from sb3_gauss.policies.stochastic import SACPolicy


def _first_ent_coef(ent_coef: str) -> float:
    """Return the number in "auto_0.1"."""
    kind, _, number = ent_coef.partition("_")
    try:
        return check_number("ent_coef", float(number) if kind == "auto" else None, 0, above=True)
    except ValueError:
        raise ValueError(f"ent_coef={ent_coef!r} is not valid. Use a number, 'auto', or as in 'auto_0.1'.") from None


@fields_as_arguments
class SAC(OffPolicyActorCritic):
    """SAC: the actor's and the critic's objectives include an entropy bonus, tuned towards a target entropy.

    It takes the arguments of SB3's SAC, with other defaults, and those of :class:`OffPolicyActorCritic`. Pass those
    after ``use_sde_at_warmup`` by name.

    :param ent_coef: the entropy coefficient, in the reward's units. "auto" learns it, starting at the typical
        spread of the first rewards, and "auto_0.1" starts at 0.1
    :param target_update_interval: the number of critic updates for each update of the target critic
    :param target_entropy: the target for the entropy of the normalised action. "auto" is -1/2 for each dimension
    :param use_sde: must be False. As in SB3, ``sde_sample_freq`` and ``use_sde_at_warmup`` then have no effect
    :param policy_delay: the number of critic updates for each update of the actor
    """

    name: ClassVar[str] = "SAC"
    policy_aliases: ClassVar[dict[str, Any]] = dict.fromkeys(EXTRACTORS, SACPolicy)
    _auto_n_steps: ClassVar[int] = 1

    ent_coef: float | str = "auto"
    target_update_interval: int = 1
    target_entropy: float | str = "auto"
    use_sde: bool = False
    sde_sample_freq: int = -1
    use_sde_at_warmup: bool = False
    _: KW_ONLY
    normalize_rewards: bool | str = True
    policy_delay: int = 2

    def __post_init__(self, _init_setup_model: bool) -> None:
        self._refuse_sde()  # SB3's constructor sets use_sde to False, before the other checks run
        self.policy_kwargs = dict(self.policy_kwargs or {})
        if self.policy_kwargs.pop("log_std_init", None) is not None:
            warnings.warn(
                "log_std_init has no effect in SAC, as in SB3 without gSDE. Remove it, or use std_init.", stacklevel=4
            )
        super().__post_init__(_init_setup_model)

    def _refuse_sde(self) -> None:
        if self.use_sde:
            raise ValueError(
                "use_sde=True is not supported by sb3_gauss.SAC, whose std depends on the state already "
                "(std_source='head'). Remove it; for smooth exploration, pass an action_noise."
            )

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self._refuse_sde()
        if not isinstance(self.ent_coef, str):
            self.ent_coef = check_number("ent_coef", self.ent_coef, 0)
        elif self.ent_coef != "auto":
            _first_ent_coef(self.ent_coef)
        if self.target_entropy == "auto":
            self.target_entropy = -int((self.action_space.low < self.action_space.high).sum()) / 2
        self.target_entropy = check_number("target_entropy", self.target_entropy)
        self.target_update_interval = check_int("target_update_interval", self.target_update_interval)

    def _setup_model(self) -> None:
        super()._setup_model()
        if isinstance(self.ent_coef, str) and self.ent_coef != "auto":
            th.nn.init.constant_(self.log_ent_coef, math.log(_first_ent_coef(self.ent_coef)))

    @property
    def log_ent_coef(self) -> Any:
        """The log of the learned entropy coefficient, or None if it is fixed."""
        return self.policy.log_ent_coef if isinstance(self.ent_coef, str) else None

    @property
    def ent_coef_optimizer(self) -> Any:
        """The optimizer of ``log_ent_coef``, or None if the entropy coefficient is fixed."""
        return self.policy.ent_coef_optimizer if isinstance(self.ent_coef, str) else None

    def _refuse_ent_coef_tensor(self, *_: Any) -> NoReturn:
        raise AttributeError("sb3_gauss.SAC has no ent_coef_tensor. Read or set the number model.ent_coef instead.")

    # Callbacks set this attribute of SB3's to anneal a fixed coefficient, which here would silently do nothing.
    ent_coef_tensor = property(_refuse_ent_coef_tensor, _refuse_ent_coef_tensor)

    def _ent_coef(self) -> Any:
        return self.ent_coef if self.log_ent_coef is None else self.log_ent_coef.detach().exp()

    def next_actions(self, next_obs: PyTorchObs) -> NextActions:
        actions, log_prob = self.actor.action_log_prob(next_obs)
        return NextActions(actions, bonus=-self._ent_coef() * log_prob.unsqueeze(-1))

    def actor_loss(self: Any, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        mean, std, shape = self.actor.outputs(obs)
        actions, log_prob = self.actor.head.distribution(mean, std, shape).rsample_with_log_prob()
        entropy, ent_coef = -log_prob.mean(), self._ent_coef()
        loss = -(self.critic.value(obs, actions).mean() + ent_coef * entropy) / self.critic.scale
        stats = {"actor_loss": loss, "ent_coef": ent_coef, "entropy": entropy, "std": std.mean()}
        if self.log_ent_coef is not None:
            stats["ent_coef_loss"] = self.log_ent_coef.sum() * (entropy.detach() - self.target_entropy)
            loss = loss + stats["ent_coef_loss"]
        return loss, stats

    def _actor_optimizers(self) -> list[th.optim.Optimizer]:
        return list(filter(None, [self.actor.optimizer, self.ent_coef_optimizer]))

    def _scheduled_optimizers(self) -> list[th.optim.Optimizer]:
        return list(filter(None, [*super()._scheduled_optimizers(), self.ent_coef_optimizer]))

    def _uses_reward_units(self) -> bool:
        return self.ent_coef != "auto" or super()._uses_reward_units()

    def _start_value_range(self, batch: Batch) -> None:
        if self.ent_coef != "auto":  # the range must hold the entropy bonus too
            batch = batch._replace(returns=batch.returns + self._ent_coef() * batch.returns.sign())
        super()._start_value_range(batch)
        if self.ent_coef == "auto" and self.policy.value_range.started:
            # Start at the typical spread of the rewards. From lower down, the policy stops exploring too early.
            scale = self.critic.scale
            spread = (batch.returns - batch.returns.median()).abs().clamp(max=2 * scale).mean()
            self.log_ent_coef.data.copy_(spread.clamp(min=0.01 * scale).log())

    # The target critic is normally updated within the critic's compiled step. With an interval, or with an extractor
    # that the actor's step changes, it is updated after both steps instead.

    @property
    def _target_waits(self) -> bool:
        return self.target_update_interval > 1 or self.policy.share_features_extractor

    def _after_critic_step(self, stats: Stats) -> None:
        if not self._target_waits:
            self.policy.update_critic_target(self._if_applied(self.tau))

    def _after_actor_step(self, stats: Stats) -> None:
        pass

    def _update(self, batch: Batch) -> Stats:
        stats = super()._update(batch)
        if self._target_waits and (self._n_updates - 1) % self.target_update_interval == 0:
            self.policy.update_critic_target(self._if_applied(self.tau))
        return stats

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, tensors = super()._get_torch_save_params()
        return [*state_dicts, "policy.ent_coef_optimizer"], tensors
