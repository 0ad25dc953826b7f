"""Move a target network towards its online one."""

from dataclasses import dataclass

import torch as th
from torch import nn

from sb3_gauss.checks import check_choice
from sb3_gauss.networks.batch_norm import BatchNorm


@dataclass(frozen=True)
class Target:
    """Declares a target network, which moves a share of the way to the network that it is a copy of.

    :param network: the network that is trained
    :param copy: its target network
    :param rate: the share of the way, such as ``tau``. With 1, the target becomes an exact copy
    :param when: "actor" or "critic" for after each step of that network, or a number n for after every n-th update
    :param offset: with a number, it moves after the updates whose count leaves this remainder
    """

    network: nn.Module
    copy: nn.Module
    rate: float
    when: str | int = "actor"
    offset: int = 0

    def is_due(self, n_updates: int) -> bool:
        """Tell whether it moves at the end of this update."""
        if isinstance(self.when, str):
            check_choice("when", self.when, ("actor", "critic"))
            return False
        return (n_updates - self.offset) % self.when == 0


@th.no_grad()
def polyak_update(online: nn.Module, target: nn.Module, tau: th.Tensor, own_statistics: bool = False) -> None:
    """Move the target's parameters a fraction ``tau`` of the way. Buffers are copied, as in SB3.

    The running statistics of a :class:`BatchNorm` depend on the preceding weights, so they are averaged like those.

    :param own_statistics: whether to leave those statistics alone, for a target that tracks its own
    """
    weights, target_weights = list(online.parameters()), list(target.parameters())
    if [weight.shape for weight in weights] != [target_weight.shape for target_weight in target_weights]:
        raise ValueError("A network's parameters differ from its target's. Make the same change to the target network.")
    for weight, target_weight in zip(weights, target_weights, strict=True):
        target_weight.lerp_(weight, tau)
    norms = [name for name, module in online.named_modules() if isinstance(module, BatchNorm)]
    for (name, buffer), copy in zip(online.named_buffers(), target.buffers(), strict=True):
        if name.rpartition(".")[0] in norms:
            if not own_statistics:
                copy.lerp_(buffer, tau)
        elif name == "scale":  # the unit of a critic's outputs
            copy.lerp_(buffer, tau)
        elif not name.startswith(("normalizer.", "scaling.", "values.")):  # these are equal in all networks already
            copy.copy_(buffer)
