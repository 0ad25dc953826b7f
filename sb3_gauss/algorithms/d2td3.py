"""D2TD3, doubly smoothed TD3 with a learned distribution over the actor's weights."""

import math
from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs

from sb3_gauss.algorithms.agent import policy_aliases
from sb3_gauss.algorithms.loop import Stats
from sb3_gauss.algorithms.td3_family import TD3Family
from sb3_gauss.arguments import with_inherited_params
from sb3_gauss.checks import check_bool, check_number
from sb3_gauss.networks.actors import WEIGHT_STD_BOUNDS
from sb3_gauss.policies.deterministic import D2TD3Policy


@with_inherited_params
class D2TD3(TD3Family):
    """TD3 in which each of the actor's weights is a Gaussian whose mean and std both learn.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy"
    :param env: the environment, or its id
    :param weight_std: the first std of each weight; it stays within [1e-5, 0.5]
    :param smooth_target: draw the target actor's weights too
    """

    name: ClassVar[str] = "D2TD3"
    policy_aliases: ClassVar[dict[str, Any]] = policy_aliases(D2TD3Policy)

    def __init__(
        self,
        policy: str | type,
        env: GymEnv | str | None,
        *args: Any,
        weight_std: float = 0.01,
        smooth_target: bool = True,
        **kwargs: Any,
    ) -> None:
        self.weight_std = weight_std
        self.smooth_target = smooth_target
        super().__init__(policy, env, *args, **kwargs)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_number("weight_std", self.weight_std, *WEIGHT_STD_BOUNDS)
        check_bool("smooth_target", self.smooth_target)

    def _setup_model(self) -> None:
        super()._setup_model()
        for actor in (self.actor, self.actor_target):
            th.nn.init.constant_(actor.log_weight_std, math.log(self.weight_std))

    def _training_actions(self, obs: PyTorchObs) -> th.Tensor:
        return self.actor.with_weights(obs, [self.actor.draw()])

    def _target_actions(self, next_obs: PyTorchObs) -> th.Tensor:
        target = self.actor_target
        return target.with_weights(next_obs, [target.draw()]) if self.smooth_target else target(next_obs)

    def _update_actor(self, obs: PyTorchObs) -> Stats:
        stats = super()._update_actor(obs)
        self.actor.bound_std()
        std = self.actor.log_weight_std.detach().exp()
        return {**stats, "weight_std": std.mean(), "weight_std_min": std.min(), "weight_std_max": std.max()}
