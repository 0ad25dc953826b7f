"""One traceable module that holds the observation preprocessing and ``predict(deterministic=True)``."""

import copy
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.wrappers.utils import rescale_box
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_gauss.export.float32 import Float32Mode
from sb3_gauss.export.source import Source
from sb3_gauss.keys import join_keys, split_keys
from sb3_gauss.networks.scaling import centre_and_half_width, unscale
from sb3_gauss.policies.off_policy import ActorCritic
from sb3_gauss.storage.wrappers import Normalization, Rescaling

Observation = th.Tensor | dict[str, th.Tensor]
Outputs = th.Tensor | tuple[th.Tensor, th.Tensor, th.Tensor]


class PolicyGraph(nn.Module):
    """``(observation) -> action``, or for a recurrent policy ``(observation, hidden, cell) -> (action, hidden, cell)``.

    The policy is not registered as a submodule. So the file gets only the tensors that the action depends on, and no
    critic. With ``float32``, every float64 tensor becomes float32, including the inputs and the action.
    """

    def __init__(self, source: Source, float32: bool) -> None:
        super().__init__()
        # Convert a copy, because the file is checked against the unchanged policy.
        self.source = replace(source, policy=copy.deepcopy(source.policy).float()) if float32 else source
        self.float32 = float32
        self.keys = list(source.raw_spaces())
        lstm = getattr(source.policy, "lstm_actor", None)
        self.state_shape = None if lstm is None else (lstm.num_layers, lstm.hidden_size)

        inputs = ["observation" if key is None else key for key in self.keys]
        state = [] if lstm is None else ["lstm_hidden", "lstm_cell"]
        self.input_names = inputs + [_unique_name(name, inputs) for name in state]
        self.output_names = [_unique_name(name, inputs) for name in ["action", *(f"next_{name}" for name in state)]]

    def forward(
        self, observation: Observation, hidden: th.Tensor | None = None, cell: th.Tensor | None = None
    ) -> Outputs:
        with Float32Mode() if self.float32 else nullcontext():
            return self._act(observation, hidden, cell)

    def _act(self, observation: Observation, hidden: th.Tensor | None, cell: th.Tensor | None) -> Outputs:
        policy: Any = self.source.policy
        observation = join_keys({key: self._prepare(key, x) for key, x in split_keys(observation).items()})
        if hidden is None or cell is None:
            return self._to_env(policy._predict(observation, deterministic=True))
        # sb3-contrib's own step branches on the values of episode_starts, which a graph cannot do.
        features = BasePolicy.extract_features(policy, observation, policy.pi_features_extractor)
        output, hidden, cell = _lstm_step(policy.lstm_actor, features, hidden, cell)
        distribution = policy._get_action_dist_from_latent(policy.mlp_extractor.forward_actor(output))
        return self._to_env(distribution.mode()), hidden, cell

    def _prepare(self, key: str | None, x: th.Tensor) -> th.Tensor:
        """Apply ``VecTransposeImage`` and each normalisation. As in SB3, those are computed in float64."""
        if key in self.source.channels_last:
            x = x.permute(0, 3, 1, 2)
        for normalization in self.source.normalizations:
            if normalization.key == key:
                x = self._normalize(x, normalization)
        return x

    def _normalize(self, x: th.Tensor, normalization: Normalization) -> th.Tensor:
        mean, variance = normalization.moments.mean, normalization.moments.var
        x = x.double() - th.tensor(mean)
        if self.float32:  # correct for rounding the mean, an error that can be large beside a small std
            x = x - th.tensor(mean - mean.astype(np.float32))
        x = (x / th.tensor(np.sqrt(variance + normalization.epsilon))).float()
        return x if normalization.clip == np.inf else x.clamp(-normalization.clip, normalization.clip)

    def _to_env(self, action: th.Tensor) -> th.Tensor:
        """Do what ``predict`` and then each ``RescaleAction`` do to the policy's action."""
        action = self._as_predicted(action)
        for rescaling in self.source.wrappers.rescalings:
            action = _rescale(action, rescaling)
        return action

    def _as_predicted(self, action: th.Tensor) -> th.Tensor:
        """Give the action the shape, dtype and bounds of the policy's space."""
        policy = self.source.policy
        space = policy.action_space
        action = action.reshape(-1, *(space.shape or ()))
        dtype = getattr(th, str(space.dtype))  # by name, because torch 2.9 cannot trace an unused tensor
        if not isinstance(space, spaces.Box):
            return action.to(dtype)
        if policy.squash_output:
            box = policy.actor.action_space if isinstance(policy, ActorCritic) else space  # action_scale narrows it
            centre, half_width = (th.tensor(x.astype(space.dtype)) for x in centre_and_half_width(box))
            return unscale(action.to(dtype), centre, half_width, th.tensor(box.low), th.tensor(box.high))
        return _clip(action.to(dtype), space)


def _clip(action: th.Tensor, box: spaces.Box) -> th.Tensor:
    return action.maximum(th.tensor(box.low)).minimum(th.tensor(box.high))


def _rescale(action: th.Tensor, rescaling: Rescaling) -> th.Tensor:
    """Invert the affine map from the inner Box to the outer one, with Gymnasium's own coefficients and rounding."""
    inner, outer = rescaling.inner, rescaling.outer
    _, to_outer, _ = rescale_box(inner, outer.low, outer.high)
    intercept = to_outer(np.zeros(inner.shape))
    gradient = to_outer(np.ones(inner.shape)) - intercept
    action = (action - th.tensor(intercept.astype(inner.dtype))) / th.tensor(gradient.astype(inner.dtype))
    return _clip(action, inner)


def _lstm_step(lstm: nn.LSTM, x: th.Tensor, hidden: th.Tensor, cell: th.Tensor) -> tuple[th.Tensor, ...]:
    """One step, layer by layer: tracing ``nn.LSTM`` itself would fix the batch size in some versions of torch."""
    states = []
    for layer, weights in enumerate(lstm.all_weights):
        x, new_cell = th.lstm_cell(x, (hidden[layer], cell[layer]), *weights)
        states.append((x, new_cell))
    return x, *(th.stack(part) for part in zip(*states, strict=True))


def _unique_name(name: str, taken: list[str]) -> str:
    """Return a name that no Dict key has: ONNX has one namespace for inputs and outputs."""
    return _unique_name(f"{name}_", taken) if name in taken else name
