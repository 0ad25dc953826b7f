"""VIREL, variational inference for reinforcement learning (Fellows et al. 2019; arXiv 1811.01132)."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs

from sb3_gauss.algorithms.agent import policy_aliases
from sb3_gauss.algorithms.loop import ActorCriticLoop, Stats
from sb3_gauss.algorithms.replay import Batch
from sb3_gauss.arguments import with_inherited_params
from sb3_gauss.checks import check_number
from sb3_gauss.policies.stochastic import VIRELPolicy

_RESIDUAL_RATE = 1 / 16
_DEFAULT_RESIDUAL_SCALE = 0.012


@with_inherited_params
class VIREL(ActorCriticLoop):
    """VIREL: an actor with an entropy bonus, and a critic of the plain return. SAC's critic counts the bonus too.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy"
    :param env: the environment, or its id
    :param temperature: the bonus's weight; or "residual", to make it follow the critic's squared TD error, so that
        exploration fades as the critic converges
    :param residual_scale: the residual temperature is this times that error (default 0.012)
    :param policy_delay: critic updates for each update of the actor and the target
    """

    name: ClassVar[str] = "VIREL"
    policy_aliases: ClassVar[dict[str, Any]] = policy_aliases(VIRELPolicy)
    policy: VIRELPolicy

    def __init__(
        self,
        policy: str | type,
        env: GymEnv | str | None,
        *args: Any,
        temperature: float | str = "residual",
        residual_scale: float | None = None,
        policy_delay: int = 2,
        **kwargs: Any,
    ) -> None:
        if residual_scale is not None and temperature != "residual":
            raise ValueError(f"residual_scale has no meaning with temperature={temperature!r}. Remove one of them.")
        self.temperature = temperature
        self.residual_scale = _DEFAULT_RESIDUAL_SCALE if residual_scale is None else residual_scale
        self.policy_delay = policy_delay
        super().__init__(policy, env, *args, **kwargs)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if not isinstance(self.temperature, str):
            check_number("temperature", self.temperature, 0)
        elif self.temperature != "residual":
            raise ValueError(f"temperature={self.temperature!r} is not valid. Use a number, or 'residual'.")
        check_number("residual_scale", self.residual_scale, 0, above=True)

    def _next_value(self, next_obs: PyTorchObs) -> th.Tensor:
        # V' = min_i Q'_i(s, a) with a from the actor, and no entropy term
        return self.critic_target.value(next_obs, self.actor(next_obs))

    def _update_critic(self, batch: Batch) -> Stats:
        stats = super()._update_critic(batch)
        error, residual = stats["critic_loss"] / self.critic.n_critics, self.policy.residual
        running = th.where(residual > 0, residual.lerp(error, _RESIDUAL_RATE), error)
        residual.copy_(th.where(running.isfinite() & (self._diverged == 0), running, residual))
        return stats

    def _actor_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, Stats]:
        residual = self.policy.residual
        if isinstance(self.temperature, str):
            temperature = self.residual_scale * residual
        else:
            temperature = th.full_like(residual, self.temperature)
        mean, std, shape = self.actor.outputs(obs)
        actions, log_prob = self.actor.head.distribution(mean, std, shape).rsample_with_log_prob()
        entropy = -log_prob.mean()
        loss = -(self.critic.q1_forward(obs, actions).mean() + temperature * entropy)
        return loss, {"temperature": temperature, "entropy": entropy, "std": std.mean()}
