"""The Zoo's scripts take no arguments: they read module-level names and tables. We set those for a while."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any


@contextmanager
def replaced(table: MutableMapping[str, Any], **entries: Any) -> Iterator[None]:
    """Replace entries of ``table``, which may be a module's ``vars``, until the block ends."""
    originals = {key: table[key] for key in entries}
    table.update(entries)
    try:
        yield
    finally:
        table.update(originals)
