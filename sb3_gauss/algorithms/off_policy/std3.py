"""STD3, smoothed TD3."""

from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_gauss.algorithms.off_policy.td3 import TD3
from sb3_gauss.checks import check_int, check_number


class STD3(TD3):
    """TD3 whose actor maximises a smoothed objective: its value under Gaussian noise on its weights.

    It takes the arguments of :class:`OffPolicyActorCritic` and :class:`TD3` besides these.

    :param weight_std: the std of the noise on each weight
    :param n_weight_samples: the number of draws of the weights in one update. The batch is split between them
    """

    name = "STD3"

    def __init__(
        self,
        *args: Any,
        target_policy_noise: float = 0.0,
        weight_std: float = 0.04,
        n_weight_samples: int = 5,
        **kwargs: Any,
    ) -> None:
        self.weight_std = weight_std
        self.n_weight_samples = n_weight_samples
        kwargs["target_policy_noise"] = target_policy_noise
        super().__init__(*args, **kwargs)

    def check_arguments(self) -> None:
        super().check_arguments()
        self.weight_std = check_number("weight_std", self.weight_std, 0)
        self.n_weight_samples = check_int("n_weight_samples", self.n_weight_samples)

    def training_actions(self, obs: PyTorchObs) -> th.Tensor:
        if self.weight_std == 0:
            return self.actor(obs)
        most = self.batch_size // (2 if self.policy.actor_has_batch_norm else 1)  # batch statistics need two rows
        # theta + weight_std * xi
        draws = [
            {name: weight + self.weight_std * th.randn_like(weight) for name, weight in self.actor.weights().items()}
            for _ in range(min(self.n_weight_samples, most))
        ]
        return self.actor(obs, draws=draws)
