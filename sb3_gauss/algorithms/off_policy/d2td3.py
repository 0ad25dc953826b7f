"""D2TD3, doubly smoothed TD3 with a learned distribution over the actor's weights."""

import math
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_gauss.accelerate.step import Stats
from sb3_gauss.algorithms.off_policy.td3 import TD3
from sb3_gauss.checks import check_bool, check_number
from sb3_gauss.networks.actors import WEIGHT_STD_BOUNDS
from sb3_gauss.policies.deterministic import D2TD3Policy


class D2TD3(TD3):
    """TD3 in which each of the actor's weights is a Gaussian whose mean and std both learn.

    It takes the arguments of :class:`OffPolicyActorCritic` and :class:`TD3` besides these.

    :param weight_std: the initial std of each weight. The learned std stays within [1e-5, 0.5]
    :param smooth_target: whether the target actor's weights are sampled too
    """

    name = "D2TD3"
    default_policy = D2TD3Policy

    def __init__(
        self,
        *args: Any,
        target_policy_noise: float = 0.0,
        weight_std: float = 0.01,
        smooth_target: bool = True,
        **kwargs: Any,
    ) -> None:
        self.weight_std = weight_std
        self.smooth_target = smooth_target
        kwargs["target_policy_noise"] = target_policy_noise
        super().__init__(*args, **kwargs)

    def check_arguments(self) -> None:
        super().check_arguments()
        check_number("weight_std", self.weight_std, *WEIGHT_STD_BOUNDS)
        self.smooth_target = check_bool("smooth_target", self.smooth_target)

    def build(self) -> None:
        for actor in (self.actor, self.actor_target):
            th.nn.init.constant_(actor.log_weight_std, math.log(self.weight_std))

    def training_actions(self, obs: PyTorchObs) -> th.Tensor:
        return self.actor(obs, draws=[self.actor.draw()])

    def target_actions(self, next_obs: PyTorchObs) -> th.Tensor:
        return self.actor_target(next_obs, draws=[self.actor_target.draw()] if self.smooth_target else ())

    def after_actor_step(self, stats: Stats) -> None:
        self.actor.bound_std()
        std = self.actor.log_weight_std.exp()
        stats.update(weight_std=std.mean(), weight_std_min=std.min(), weight_std_max=std.max())
