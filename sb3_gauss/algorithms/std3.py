"""STD3, smoothed TD3."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs

from sb3_gauss.algorithms.agent import policy_aliases
from sb3_gauss.algorithms.td3_family import TD3Family
from sb3_gauss.arguments import with_inherited_params
from sb3_gauss.checks import check_int, check_number
from sb3_gauss.policies.deterministic import STD3Policy


@with_inherited_params
class STD3(TD3Family):
    """TD3 whose actor climbs a smoothed objective: its value under Gaussian noise on its weights.

    With ``n_steps=1``, ``weight_std=0`` and ``target_policy_noise=0.2`` the update is TD3's.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy"
    :param env: the environment, or its id
    :param weight_std: the std of the noise on each weight
    :param n_weight_samples: draws of the weights in one update; each acts on its share of the batch
    """

    name: ClassVar[str] = "STD3"
    policy_aliases: ClassVar[dict[str, Any]] = policy_aliases(STD3Policy)

    def __init__(
        self,
        policy: str | type,
        env: GymEnv | str | None,
        *args: Any,
        weight_std: float = 0.04,
        n_weight_samples: int = 5,
        **kwargs: Any,
    ) -> None:
        self.weight_std = weight_std
        self.n_weight_samples = n_weight_samples
        super().__init__(policy, env, *args, **kwargs)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_number("weight_std", self.weight_std, 0)
        self.n_weight_samples = check_int("n_weight_samples", self.n_weight_samples)

    def _training_actions(self, obs: PyTorchObs) -> th.Tensor:
        if self.weight_std == 0:
            return self.actor(obs)
        # theta + weight_std * xi
        draws = [
            [weight.add(th.randn_like(weight), alpha=self.weight_std) for weight in self.actor.tower.weights()]
            for _ in range(min(self.n_weight_samples, self.batch_size))
        ]
        return self.actor.with_weights(obs, draws)
