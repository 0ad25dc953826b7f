"""Soft actor-critic (Haarnoja et al. 2018; arXiv 1812.05905), by default with a normalised categorical critic."""

import math
import warnings
from typing import Any, NoReturn

import numpy as np
import torch as th
from gymnasium.vector import VectorEnv
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs, Schedule

from sb3_gauss.accelerate.step import Stats
from sb3_gauss.algorithms.common import check_schedule
from sb3_gauss.algorithms.off_policy.base import OffPolicyActorCritic
from sb3_gauss.algorithms.off_policy.collector import DEFAULT_WARM_UP
from sb3_gauss.checks import check_bool, check_int, check_number, is_auto
from sb3_gauss.networks.critic import NextActions
from sb3_gauss.networks.targets import Target
from sb3_gauss.policies.stochastic import SACPolicy


def _first_ent_coef(ent_coef: str) -> float:
    """Return the number in "auto_0.1"."""
    kind, _, number = ent_coef.partition("_")
    try:
        return check_number("ent_coef", float(number) if kind == "auto" else None, 0, above=True)
    except ValueError:
        raise ValueError(f"ent_coef={ent_coef!r} is not valid. Use a number, 'auto', or as in 'auto_0.1'.") from None


class SAC(OffPolicyActorCritic):
    """SAC: the actor's and the critic's objectives include an entropy bonus, tuned towards a target entropy.

    It takes the arguments of SB3's SAC, with other defaults, and those of :class:`OffPolicyActorCritic`. Pass those
    after ``use_sde_at_warmup`` by name.

    :param ent_coef: the entropy coefficient, in the reward's units. "auto" learns it, starting at the typical spread of
        the first rewards, or at 0.01 if they are not normalised. "auto_0.1" starts at 0.1. To anneal a fixed one, set
        ``model.ent_coef``, with ``compile=False``
    :param target_update_interval: the number of critic updates for each update of the target critic. Unlike SB3's, it
        counts across calls of ``train``
    :param target_entropy: the target for the entropy of the normalised action. "auto" is -1/2 for each dimension
    :param use_sde: whether to explore by gSDE. Its arguments and policy options are as in SB3. The noise grows with the
        last hidden layer, so the actor then has SB3's plain ReLU layers unless you set ``norm`` or ``activation_fn``
    :param policy_delay: the number of critic updates for each update of the actor
    :param ent_coef_learning_rate: a separate rate for a learned entropy coefficient, as a number or a schedule
    """

    policy: SACPolicy
    name = "SAC"
    default_policy = SACPolicy

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | VectorEnv | str | None,
        learning_rate: float | Schedule = 1e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int = DEFAULT_WARM_UP,
        batch_size: int = 128,
        tau: float | str = "auto",
        gamma: float | str = "auto",
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int = 1,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | str = "auto",
        ent_coef: float | str = "auto",
        target_update_interval: int = 1,
        target_entropy: float | str = "auto",
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        use_sde_at_warmup: bool = False,
        *,
        normalize_rewards: bool | str = True,
        policy_delay: int = 2,
        ent_coef_learning_rate: float | Schedule | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        policy_kwargs = dict(policy_kwargs or {})
        for name, cure in (("log_std_init", ", or use std_init"), ("clip_mean", "")):
            if not use_sde and policy_kwargs.pop(name, None) is not None:
                warnings.warn(f"{name} has no effect in SAC, as in SB3 without gSDE. Remove it{cure}.", stacklevel=2)
        self.ent_coef = ent_coef
        self.target_update_interval = target_update_interval
        self.target_entropy: Any = target_entropy
        self.policy_delay = policy_delay
        self.ent_coef_learning_rate = ent_coef_learning_rate
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size,
            learning_starts,
            batch_size,
            tau,
            gamma,
            train_freq,
            gradient_steps,
            action_noise,
            replay_buffer_class,
            replay_buffer_kwargs,
            optimize_memory_usage,
            n_steps,
            normalize_rewards=normalize_rewards,
            policy_kwargs=policy_kwargs,
            _init_setup_model=False,
            **kwargs,
        )
        self.use_sde, self.sde_sample_freq, self.use_sde_at_warmup = use_sde, sde_sample_freq, use_sde_at_warmup
        if _init_setup_model:
            self._setup_model()

    def check_arguments(self) -> None:
        super().check_arguments()
        self.sde_sample_freq = check_int("sde_sample_freq", self.sde_sample_freq, -1)
        self.use_sde_at_warmup = check_bool("use_sde_at_warmup", self.use_sde_at_warmup)
        if check_bool("use_sde", self.use_sde) and self.noise_color:
            raise ValueError("use_sde and noise_color both shape the exploration noise. Keep one.")
        if not isinstance(self.ent_coef, str):
            self.ent_coef = check_number("ent_coef", self.ent_coef, 0)
        elif self.ent_coef != "auto":
            _first_ent_coef(self.ent_coef)
        if self.ent_coef_learning_rate is not None:
            self.ent_coef_learning_rate = check_schedule("ent_coef_learning_rate", self.ent_coef_learning_rate)
        if is_auto("target_entropy", self.target_entropy):
            self.target_entropy = -int(np.less(self.action_space.low, self.action_space.high).sum()) / 2  # type: ignore[attr-defined]
        self.target_entropy = check_number("target_entropy", self.target_entropy)
        self.target_update_interval = check_int("target_update_interval", self.target_update_interval)

    def build(self) -> None:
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
        if self.use_sde:
            self.actor.reset_noise()  # as in SB3, one draw serves both steps of an update
        actions, log_prob = self.actor.action_log_prob(next_obs)
        return NextActions(actions, bonus=-self._ent_coef() * log_prob.unsqueeze(-1))

    def actor_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        mean, std, shape = self.actor.outputs(obs)
        actions, log_prob = self.actor.head.distribution(mean, std, shape).rsample_with_log_prob()
        entropy, ent_coef = -log_prob.mean(), self._ent_coef()
        loss = -(self.critic.value(obs, actions).mean() + ent_coef * entropy) / self.critic.scale
        stats = {"actor_loss": loss, "ent_coef": ent_coef, "entropy": entropy, "std": std.mean()}
        if self.log_ent_coef is not None:
            stats["ent_coef_loss"] = self.log_ent_coef.sum() * (entropy.detach() - self.target_entropy)
            loss = loss + stats["ent_coef_loss"]
        return loss, stats

    def extra_optimizers(self) -> dict[str, float | Schedule | None]:
        return {"policy.ent_coef_optimizer": self.ent_coef_learning_rate}  # a fixed coefficient gets no gradient

    def targets(self) -> list[Target]:
        # With an interval, or with an extractor that the actor's step changes, the target waits for both steps.
        waits = self.target_update_interval > 1 or self.policy.share_features_extractor
        when = self.target_update_interval if waits else "critic"
        return [Target(self.critic, self.critic_target, self.tau, when, offset=1)]

    def uses_reward_units(self) -> bool:
        return self.ent_coef != "auto" or super().uses_reward_units()

    def start_scale(self, returns: th.Tensor) -> None:
        if self.ent_coef != "auto":  # the range must hold the entropy bonus too
            super().start_scale(returns + self._ent_coef() * returns.sign())
        elif returns.any():
            super().start_scale(returns)
            # Start at the typical spread of the rewards. From lower down, the policy stops exploring too early.
            scale, rewards = self.critic.scale, returns
            if self.n_steps > 1:
                stored = self.replay.step_rewards(self.get_vec_normalize_env())
                rewards = self.reward_scale * returns.new_tensor(stored)
            spread = (rewards - rewards.median()).abs().clamp(max=2 * scale).mean()
            self.log_ent_coef.data.copy_(spread.clamp(min=0.01 * scale).log())
