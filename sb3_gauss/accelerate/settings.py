"""Change global settings for as long as a function is traced or compiled."""

import gc
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch.distributions import Distribution

LOCK = threading.RLock()  # models in several threads must take turns


@contextmanager
def without_validation() -> Iterator[None]:
    """Turn off the argument checks of torch's distributions, which branch on values and so cannot run in a graph.

    The setting is restored afterwards. ``torch.compile`` by itself would change it for the whole process.
    """
    before = Distribution._validate_args  # torch has a setter for it, but no getter
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


@contextmanager
def without_collector() -> Iterator[None]:
    """Pause Python's garbage collector, which would take a fifth of the compiler's time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def without_warnings_of(name: str) -> Iterator[None]:
    """Let the logger of this name report only errors."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
