"""Limits on the size of a config or a study. A small file can describe a huge or an endless tree."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

MAX_DEPTH = 100
MAX_VALUES = 200_000  # with aliases expanded
MAX_DIGITS = 100
Node = TypeVar("Node")


def too_deep(name: object) -> ValueError:
    """Return the error for a tree that is deeper than the limit."""
    return ValueError(f"{name} is nested deeper than the limit of {MAX_DEPTH} levels. Check its brackets and aliases.")


def walk(name: object, root: Node, children: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Yield every node of a tree, and refuse a tree that is too deep or too large."""
    waiting = [(root, 0)]
    count = 1
    while waiting:
        node, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise too_deep(name)
        yield node
        below = [(child, depth + 1) for child in children(node)]
        waiting += below
        count += len(below)
        if count > MAX_VALUES:
            raise ValueError(f"{name} expands to more than the limit of {MAX_VALUES:,} values. Check its aliases.")


def check_size(name: object, value: object) -> None:
    """Refuse a value of lists and mappings that is too deep or too large, or holds a number that is too long."""
    for item in walk(name, value, _items):
        if isinstance(item, int) and abs(item) >= 10**MAX_DIGITS:
            raise ValueError(f"{name} has a number of more than the limit of {MAX_DIGITS} digits. Use a smaller one.")


def _items(value: object) -> Iterable[object]:
    if isinstance(value, Mapping):
        return value.values()
    return value if isinstance(value, list | tuple) else ()
