"""Predict another agent's action, and give the prediction to the policy as features."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor
from torch import nn

from sb3_gauss.checks import check_choice, check_int, check_number, per_dimension
from sb3_gauss.finite import check_finite, check_gradients
from sb3_gauss.networks.head import ActionHead
from sb3_gauss.networks.mlp import MLPOptions
from sb3_gauss.policies.on_policy import OnPolicyBase
from sb3_gauss.policies.options.head import parse_head

__all__ = ["OpponentModel", "OpponentModelCallback"]

_HEAD_OPTIONS: dict[str, Any] = dict(
    distribution="gaussian",
    distribution_kwargs=None,
    covariance="diagonal",
    std_source="head",
    parameterization="log_std",
    std_init=0.5,
    std_bounds=(0.01, 2.0),  # without a floor, the likelihood of a deterministic opponent has no maximum
    std_schedule=None,
    action_scale="auto",
    mean_activation=None,
)


class _Predictor(ActionHead):
    def apply(self, fn: Callable[[nn.Module], None]) -> "_Predictor":
        """Apply ``fn`` as torch does, but keep the head's weights when SB3 initialises the whole extractor."""
        return self if getattr(fn, "func", None) is BasePolicy.init_weights else super().apply(fn)


class OpponentModel(CombinedExtractor):
    """SB3's features of a Dict observation, followed by the mean and the std of the opponent's next action.

    Both are in normalised units, where [``low``, ``high``] is [-1, 1]. No sample is drawn, and the policy's loss does
    not reach the prediction: :class:`OpponentModelCallback` fits it.

    :param observation_space: a Dict; the policy passes it
    :param key: the part of the observation that the prediction is made from
    :param low: the lower bounds of the opponent's action, one per dimension
    :param high: its upper bounds
    :param net_arch: the hidden widths of the predicting network
    :param cnn_output_dim: as for SB3's ``CombinedExtractor``
    :param normalized_image: as for SB3's ``CombinedExtractor``
    """

    def __init__(
        self,
        observation_space: spaces.Dict,
        *,
        key: str,
        low: Sequence[float],
        high: Sequence[float],
        net_arch: Sequence[int] = (64, 64),
        cnn_output_dim: int = 256,
        normalized_image: bool = False,
    ) -> None:
        if not isinstance(observation_space, spaces.Dict):
            raise ValueError(f"OpponentModel reads one key of a Dict observation, not {observation_space}. Use a Dict.")
        check_choice("key", key, observation_space.spaces)
        if not isinstance(net_arch, list | tuple):
            raise ValueError(f"OpponentModel's net_arch={net_arch!r} is not valid. Give a list of widths, as [64, 64].")
        widths = [check_int("a width in OpponentModel's net_arch", width) for width in net_arch]
        head, scaling = parse_head(ChainMap({}, _HEAD_OPTIONS), _parse_box(low, high), std_arch=())

        super().__init__(observation_space, cnn_output_dim, normalized_image)
        self.key, self.scaling = key, scaling
        layers = MLPOptions(layer_norm=True)
        self.predictor = _Predictor(get_flattened_obs_dim(observation_space[key]), widths, layers, head)
        self._features_dim += 2 * head.family.action_dim

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        with th.no_grad():
            mean, std, _ = self.predictor(observations[self.key].flatten(1))
        return th.cat([super().forward(observations), mean, std], dim=1)


def _parse_box(low: Any, high: Any) -> spaces.Box:
    shape = np.shape(low) or np.shape(high) or (1,)
    lower, upper = (per_dimension(name, x, shape, positive=False) for name, x in (("low", low), ("high", high)))
    if (lower >= upper).any():
        raise ValueError(f"low={low!r} and high={high!r} leave the opponent no range. Put low below high everywhere.")
    return spaces.Box(lower, upper, dtype=np.float64)


class OpponentModelCallback(BaseCallback):
    """Fits the policy's :class:`OpponentModel` by maximum likelihood to ``info["opponent_action"]``.

    That is the action which the opponent took during the step; a step without it is skipped. Each rollout is fitted
    after the update that used it and before the next rollout, so PPO's ratio still starts at 1. The logged
    ``opponent/nll``, ``opponent/rmse`` and ``opponent/std`` are measured on the new rollout before it is fitted.

    It serves on-policy algorithms only. The state of its optimizer is not saved.

    :param learning_rate: the learning rate of the opponent model's own Adam optimizer
    :param n_epochs: passes over each rollout
    :param batch_size: steps per gradient step
    """

    def __init__(self, *, learning_rate: float = 1e-3, n_epochs: int = 5, batch_size: int = 128) -> None:
        super().__init__()
        self.learning_rate = check_number("learning_rate", learning_rate, 0, above=True)
        self.n_epochs = check_int("n_epochs", n_epochs)
        self.batch_size = check_int("batch_size", batch_size)
        self._models: list[OpponentModel] = []  # two if actor and critic do not share their extractor
        self._observations: list[th.Tensor] = []
        self._actions: list[np.ndarray] = []
        self._has_data = False

    def _init_callback(self) -> None:
        if not isinstance(self.model, OnPolicyAlgorithm):
            raise ValueError(f"OpponentModelCallback cannot serve {type(self.model).__name__}. Use PPO, A2C or TRPO.")
        models = [module for module in self.model.policy.modules() if isinstance(module, OpponentModel)]
        if not models:
            raise ValueError(
                "OpponentModelCallback has nothing to fit. Add features_extractor_class=OpponentModel to policy_kwargs."
            )
        if models != self._models:  # a second learn() of the same agent goes on where the first stopped
            self._models, self._observations, self._actions = models, [], []
            self._weights = [weight for model in models for weight in model.predictor.parameters()]
            self._optimizer = th.optim.Adam(self._weights, self.learning_rate, fused=True)

    def _on_step(self) -> bool:
        rows = [row for row, info in enumerate(self.locals["infos"]) if info.get("opponent_action") is not None]
        (size,) = self._models[0].scaling.shape
        actions = np.zeros((len(self.locals["infos"]), size))
        for row in rows:
            action = np.ravel(self.locals["infos"][row]["opponent_action"])
            if action.size != size:
                raise ValueError(
                    f"info['opponent_action'] has {action.size} numbers, and the OpponentModel's low and high have "
                    f"{size}. Make them agree."
                )
            actions[row] = action
        check_finite("info['opponent_action']", actions, self.num_timesteps)
        if rows:
            self._observations.append(self.locals["obs_tensor"][self._models[0].key][rows])  # from before the step
            self._actions.append(actions[rows])
            self._has_data = True
        return True

    @th.no_grad()
    def _on_rollout_end(self) -> None:
        if not self._has_data:
            raise ValueError("No step of the first rollout had info['opponent_action']. Return it from step().")
        if self._actions:
            inputs, targets = self._data()
            predictor = self._models[0].predictor
            mean, std, shape = predictor(inputs)
            nll = -predictor.distribution(mean, std, shape).log_prob(targets)
            self.logger.record("opponent/nll", nll.mean().item())
            self.logger.record("opponent/rmse", (mean - targets).square().mean().sqrt().item())
            self.logger.record("opponent/std", std.mean().item())

    def _on_rollout_start(self) -> None:
        if not self._actions:
            return
        if isinstance(self.model.policy, OnPolicyBase):
            self.model.policy.start_rollout()  # the fit must see the statistics that the rollout will
        inputs, targets = self._data()
        self._observations, self._actions = [], []
        for _ in range(self.n_epochs):
            for rows in th.randperm(len(inputs)).split(self.batch_size):
                for model in self._models:
                    prediction = model.predictor.distribution(*model.predictor(inputs[rows]))
                    (-prediction.log_prob(targets[rows]).mean()).backward()
                try:
                    check_gradients([weight.grad for weight in self._weights if weight.grad is not None])
                    # One unexpected action under a narrow std gives a huge gradient.
                    nn.utils.clip_grad_norm_(self._weights, 1.0)
                    self._optimizer.step()
                finally:
                    # The policy's optimizer holds these weights too, and skips them only if they have no gradient.
                    self._optimizer.zero_grad()

    def _data(self) -> tuple[th.Tensor, th.Tensor]:
        """Return the rollout's inputs as the policy hands them to its extractor, and the normalised targets."""
        policy, model = self.model.policy, self._models[0]
        inputs: Any = {model.key: th.cat(self._observations)}
        inputs = preprocess_obs(inputs, policy.observation_space, policy.normalize_images)
        if isinstance(policy, OnPolicyBase):
            inputs = policy.normalizer(inputs)
        targets = model.scaling.from_env(th.as_tensor(np.concatenate(self._actions), device=policy.device))
        return inputs[model.key].flatten(1), targets
