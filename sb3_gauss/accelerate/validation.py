"""Turn off the argument checks of torch's distributions, which branch on values and so cannot run in a graph."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch.distributions import Distribution


@contextmanager
def without_validation() -> Iterator[None]:
    """Restore the setting afterwards. ``torch.compile`` by itself would change it for the whole process."""
    before = Distribution._validate_args  # torch has a setter for it, but no getter
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)
