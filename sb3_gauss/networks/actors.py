"""Off-policy actors. Calling one returns the action: a discrete index, or a normalised action within [-1, 1]."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn
from torch.func import functional_call

from sb3_gauss.networks.batch_norm import BatchNorm
from sb3_gauss.networks.head import ActionHead, HeadOutputs
from sb3_gauss.networks.mlp import MLP, full_precision
from sb3_gauss.networks.network import Network
from sb3_gauss.networks.scaling import ActionScaling, centre_and_half_width, unscale
from sb3_gauss.networks.weight_norm import project_weights

WEIGHT_STD_BOUNDS = (1e-5, 0.5)
Weights = dict[str, th.Tensor]


class Actor(Network, BasePolicy):
    """An actor with SB3's ``predict``. Its output leaves out the dimensions with ``low == high``."""

    scaling: ActionScaling

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, *args: Any, **kwargs: Any) -> None:
        super().__init__(observation_space, action_space, *args, **kwargs)
        if isinstance(action_space, spaces.Box):
            self._squash_output = True
            self._box = (*centre_and_half_width(action_space), action_space.low, action_space.high)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "action_dist":  # as the package pink-noise-rl does
            raise AttributeError(
                "The actors of sb3-gauss do not sample through action_dist. For coloured noise, pass noise_color to "
                "the algorithm: 1 is pink."
            )
        super().__setattr__(name, value)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        actions = self(observation, deterministic)
        if not self.squash_output:
            return actions
        return self.scaling.fill(full_precision(actions), 0.0)

    def project_weights(self) -> None:
        # An output layer's weights are only shrunk. Scaling them up would move the initial actions off centre, and the
        # initial std away from std_init.
        for mlp in self.modules():
            if isinstance(mlp, MLP):
                layers = [layer for layer in mlp if isinstance(layer, nn.Linear)]
                project_weights(layers[: mlp.n_hidden])
                project_weights(layers[mlp.n_hidden :], shrink_only=True)

    def scale_action(self, action: np.ndarray) -> np.ndarray:
        """Map the environment's actions to [-1, 1], and a constant dimension to 0."""
        centre, half_width, *_ = self._box
        return ((action - centre) / np.where(half_width > 0, half_width, 1)).astype(np.float32)

    def unscale_action(self, scaled_action: np.ndarray) -> np.ndarray:
        """Map actions from [-1, 1] to ones that the action space contains."""
        return unscale(scaled_action, *self._box).astype(self.action_space.dtype)


class HeadActor(Actor):
    """A stochastic actor: a features extractor, followed by the action head that the on-policy classes use."""

    head: ActionHead

    def input_layers(self) -> list[nn.Module]:
        return self.head.input_layers()

    def outputs(self, obs: PyTorchObs) -> HeadOutputs:
        """Return the mean, the std and the shape parameters."""
        return self(obs, all_outputs=True)

    def action_log_prob(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor]:
        """Return a squashed actor's reparameterised actions and their log-density, ``[B]``, as in SB3's SAC."""
        squashed: Any = self.head.distribution(*self.outputs(obs))
        return squashed.rsample_with_log_prob()

    def forward(
        self, obs: PyTorchObs, deterministic: bool = False, all_outputs: bool = False, noise: th.Tensor | None = None
    ) -> Any:
        outputs = self.head(self.features(obs), for_mode=deterministic and not all_outputs)
        if all_outputs:
            return outputs
        distribution: Any = self.head.distribution(*outputs)
        return (distribution.get_actions(deterministic) if noise is None else distribution.sample(noise)).clamp(-1, 1)

    # The rest of the interface of SB3's SAC actor

    def get_action_dist_params(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor, dict[str, th.Tensor]]:
        """Return the mean and the log std before squashing. Under gSDE, return its ``log_std`` and ``latent_sde``."""
        mean, std, _ = self.outputs(obs)
        if self.head.source == "sde":
            return mean, self.log_std, dict(latent_sde=self.head.trunk(self.features(obs)))
        return mean, std.log().expand_as(mean), {}

    @property
    def log_std(self) -> th.Tensor:
        """The log std of each element of gSDE's noise matrix."""
        return self.head.spread_net.log_std

    def reset_noise(self, batch_size: int = 1) -> None:
        """Draw new noise matrices for gSDE."""
        self.head.noise_matrices().reset(batch_size)

    def get_std(self) -> th.Tensor:
        """Return the std of each element of gSDE's noise matrix."""
        return self.head.noise_matrices().weight_std()


class CategoricalActor(Actor):
    """A stochastic actor over Discrete actions."""

    logits: MLP

    def input_layers(self) -> list[nn.Module]:
        return [self.logits[0]]

    def log_probs(self, obs: PyTorchObs) -> th.Tensor:
        """Return the log-probability of every action, as ``[B, A]``."""
        return self(obs, all_outputs=True)

    def forward(self, obs: PyTorchObs, deterministic: bool = False, all_outputs: bool = False) -> th.Tensor:
        log_probs = full_precision(self.logits(self.features(obs))).log_softmax(-1)
        if all_outputs:
            return log_probs
        return log_probs.argmax(-1) if deterministic else log_probs.exp().multinomial(1).squeeze(-1)


class TanhActor(Actor):
    """TD3's deterministic actor. Weight noise is added to copies, so the stored weights are always the mean."""

    mu: MLP  # ends in a tanh

    def input_layers(self) -> list[nn.Module]:
        return [self.mu[0]]

    def weights(self) -> Weights:
        """Return the weights that take noise, by name: those of the linear and normalising layers."""
        return {
            f"{prefix}.{name}": weight
            for prefix, layer in self.mu.named_modules()
            if isinstance(layer, (nn.Linear, nn.LayerNorm, BatchNorm))
            for name, weight in layer.named_parameters()
        }

    def forward(self, obs: PyTorchObs, deterministic: bool = True, draws: Sequence[Weights] = ()) -> th.Tensor:
        """Return the actions. With ``draws`` of the weights, each acts on an equal share of the batch."""
        features = self.features(obs)
        if not draws:
            return self.mu(features)
        shares = zip(draws, features.tensor_split(len(draws)), strict=True)
        return th.cat([functional_call(self.mu, weights, share, tie_weights=False) for weights, share in shares])


class NoisyActor(TanhActor):
    """A tanh actor in which each weight has a learned log std."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        size = sum(weight.numel() for weight in self.weights().values())
        self.log_weight_std = nn.Parameter(th.full([size], math.log(WEIGHT_STD_BOUNDS[0])))

    def draw(self) -> Weights:
        """Return ``mean + std * noise``. Autograd then gives g for the mean and g * noise * std for the log std."""
        means = self.weights()
        if sum(mean.numel() for mean in means.values()) != self.log_weight_std.numel():
            raise ValueError("D2TD3 has a std for each weight of the actor as it was built. Set its size by net_arch.")
        noise = self.log_weight_std.exp() * th.randn_like(self.log_weight_std)
        offsets = zip(means.items(), noise.split([mean.numel() for mean in means.values()]), strict=True)
        return {name: mean + offset.view_as(mean) for (name, mean), offset in offsets}

    @th.no_grad()
    def bound_std(self) -> None:
        """Clamp each std to its bounds. A clamp in the forward pass would leave a std at a bound without a gradient."""
        self.log_weight_std.clamp_(math.log(WEIGHT_STD_BOUNDS[0]), math.log(WEIGHT_STD_BOUNDS[1]))
