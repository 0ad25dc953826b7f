"""The interface that every family implements."""

from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

import torch as th
from stable_baselines3.common.distributions import Distribution
from torch import nn

SelfDistribution = TypeVar("SelfDistribution", bound="ActionDistribution")


class ActionDistribution(Distribution):
    """A family of distributions over normalised actions, in which the action range is [-1, 1].

    A subclass declares what it supports in the class attributes and implements :meth:`build`. The torch distribution
    that it returns gives one term per action dimension from ``log_prob``, ``entropy`` and ``kl_divergence``. This
    class sums them; TRPO averages them, as it does for stock SB3, so ``target_kl`` means the same for every family.

    ``log_prob`` and its gradient must be finite for any action, because RecurrentPPO pads sequences with zeros. TRPO
    needs a KL that is registered with ``torch.distributions.register_kl``. Further arguments of the constructor come
    from ``distribution_kwargs``.

    :param action_dim: the number of action dimensions
    :param covariance: one of the family's ``covariances``
    """

    #: Samples lie in [-1, 1], which stands for the Box. Such a family takes ``action_scale="auto"`` only.
    bounded: ClassVar[bool] = False
    #: The family maps the network's output into the bounds itself, so ``mean_activation`` has no meaning.
    squashes_mean: ClassVar[bool] = False
    covariances: ClassVar[tuple[str, ...]] = ("diagonal", "isotropic")
    #: The largest std that the family can take.
    max_std: ClassVar[float] = 1e6
    #: Whether the log-probability avoids float64 and other operations that Apple's MPS device lacks.
    runs_on_mps: ClassVar[bool] = True
    #: A module with the family's fixed tensors as buffers. The action head adopts it, so they move with the policy.
    constants: nn.Module | None = None

    distribution: th.distributions.Distribution

    def __init__(self, action_dim: int, *, covariance: str = "diagonal") -> None:
        super().__init__()
        if covariance not in self.covariances:
            raise ValueError(
                f"covariance={covariance!r} is not available for {type(self).__name__}. "
                f"Use one of: {', '.join(map(repr, self.covariances))}."
            )
        self.action_dim = action_dim
        self.covariance = covariance

    @property
    def shape_dim(self) -> int:
        """How many network outputs the family needs besides mean and std. They start at 0."""
        return 0

    def set_resolution(self, resolution: th.Tensor) -> None:
        """Receive the spacing of the actions that a buffer can store, per dimension. Most families ignore it."""

    @abstractmethod
    def build(self, mean: th.Tensor, std: th.Tensor, shape: th.Tensor | None) -> th.distributions.Distribution:
        """Return the torch distribution for these network outputs.

        :param mean: ``[B, D]``
        :param std: ``[B, D]`` or ``[D]``, positive
        :param shape: ``[B, shape_dim]`` or ``[shape_dim]``, unbounded; None stands for zeros
        """

    def proba_distribution(
        self: SelfDistribution, mean: th.Tensor, std: th.Tensor, shape: th.Tensor | None = None
    ) -> SelfDistribution:
        """Set the parameters (see :meth:`build`) and return self. The second is the std, not its logarithm."""
        self.distribution = self.build(mean, std, shape)
        return self

    def with_params(
        self: SelfDistribution, mean: th.Tensor, std: th.Tensor, shape: th.Tensor | None = None
    ) -> SelfDistribution:
        """Return a copy that has these parameters (see :meth:`build`), and leave this object as it is."""
        fresh = object.__new__(type(self))
        fresh.__dict__.update(self.__dict__)
        return fresh.proba_distribution(mean, std, shape)

    def proba_distribution_net(self, latent_dim: int) -> nn.Module:
        """Return a layer that maps ``latent_dim`` features to the mean."""
        return nn.Linear(latent_dim, self.action_dim)

    def rsample(self) -> th.Tensor:
        """Draw actions through which gradients reach the parameters."""
        return self.distribution.rsample()

    def sample(self) -> th.Tensor:
        """Draw actions, without gradients."""
        return self.distribution.sample()

    def mode(self) -> th.Tensor:
        """Return the deterministic action."""
        return self.distribution.mean

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        """Return the log-probability of each action, as ``[...]``.

        :param actions: ``[..., D]``, in normalised units
        """
        return self.distribution.log_prob(actions).sum(-1)

    def entropy(self) -> th.Tensor:
        """Return the entropy, as ``[B]``."""
        return self.distribution.entropy().sum(-1)

    def kl(self, other: "ActionDistribution") -> th.Tensor:
        """Return KL(self || other) as ``[B]``.

        :param other: a distribution of the same family
        """
        return th.distributions.kl_divergence(self.distribution, other.distribution).sum(-1)

    def actions_from_params(self, *params: Any, deterministic: bool = False) -> th.Tensor:
        """Set the parameters and return actions."""
        return self.proba_distribution(*params).get_actions(deterministic)

    def log_prob_from_params(self, *params: Any) -> tuple[th.Tensor, th.Tensor]:
        """Set the parameters and return sampled actions with their log-probability."""
        actions = self.actions_from_params(*params)
        return actions, self.log_prob(actions)


class NormalBasedDistribution(ActionDistribution):
    """A family whose samples are a function of standard normal noise, which the caller may supply."""

    distribution: Any  # has a ``loc``

    @abstractmethod
    def transform(self, noise: th.Tensor) -> th.Tensor:
        """Map standard normal noise, ``[..., B, D]``, to actions."""

    def rsample(self, noise: th.Tensor | None = None) -> th.Tensor:
        """Draw actions through which gradients reach the parameters.

        :param noise: standard normal, ``[..., B, D]``; None draws it
        """
        return self.transform(th.randn_like(self.distribution.loc) if noise is None else noise)

    def sample(self, noise: th.Tensor | None = None) -> th.Tensor:
        """Draw actions without gradients.

        :param noise: as for :meth:`rsample`
        """
        return self.rsample(noise).detach()
