"""Read hand-written YAML.

It is read as YAML 1.2, in which ``1e-3`` is a number and ``010`` is ten. PyYAML, which the Zoo uses, reads those as a
string and as eight.
"""

import codecs
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import Node
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from sb3_gauss.zoo.config.limits import check_size, too_deep, walk

MAX_BYTES = 1_000_000
# What an unquoted value means here, beyond YAML 1.2. The Zoo reads these booleans too, and as text all would be true.
_TAGS = {
    "tag:yaml.org,2002:bool": re.compile("yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF"),
    "tag:yaml.org,2002:null": re.compile("None"),
    "!exponent": re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+"),
}


class _Resolver(VersionedResolver):
    def resolve(self, kind: type[Node], value: str, implicit: tuple[bool, bool]) -> Tag:
        if kind is ScalarNode and implicit[0]:
            for tag, pattern in _TAGS.items():
                if pattern.fullmatch(value):
                    return Tag(suffix=tag)
        return super().resolve(kind, value, implicit)


class _Constructor(SafeConstructor):
    def construct_exponent(self, node: ScalarNode) -> int | float:
        number = self.construct_yaml_float(node)
        return int(number) if number.is_integer() and abs(number) < 2**53 else number  # 1e6 is usually a count


_Constructor.add_constructor("!exponent", _Constructor.construct_exponent)


def read_yaml(path: Path, find_names: Callable[[Node], list[Node]] = lambda root: []) -> dict[str, Any]:
    """Return the mapping in a YAML file.

    :param find_names: returns the nodes that are read as text, even if they look like numbers or booleans
    """
    text = _read_text(path).replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.Constructor = _Resolver, _Constructor
    try:
        root: Node = yaml.compose(text)
        if not isinstance(root, MappingNode):
            raise ValueError(f"{path} is empty or is not a mapping. Write it as lines of 'key: value'.")
        _check_tree(root, path)
        for node in find_names(root):
            if isinstance(node, ScalarNode) and node.value:
                node.tag = "tag:yaml.org,2002:str"
        content = yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cure = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise ValueError(f"{path}{line} is not valid YAML: {error.problem}.{cure}") from None
    except YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise too_deep(path) from None
    check_size(path, content)
    return content


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise ValueError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes. Is it the right file?")
    data = path.read_bytes()
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line} is not UTF-8 text. Save the file as UTF-8.") from None


def _check_tree(root: Node, path: Path) -> None:
    for node in walk(path, root, _children):
        if isinstance(node, SequenceNode):
            _check_commas(node, path)
        elif isinstance(node, MappingNode):
            _check_repeated_keys(node, path)


def _children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, SequenceNode) else []


def _check_repeated_keys(node: MappingNode, path: Path) -> None:
    """Refuse a repeated key. ruamel.yaml does not check a mapping that has ``<<``, as many of the Zoo's entries do."""
    seen = set()
    for key, _ in node.value:
        if isinstance(key, ScalarNode):
            if key.value in seen:
                cure = "Write '<<: [*first, *second]'." if key.value == "<<" else "Keep one."
                raise ValueError(f"{path}, line {key.start_mark.line + 1} repeats {key.value!r}. {cure}")
            seen.add(key.value)


def _check_commas(node: SequenceNode, path: Path) -> None:
    """Refuse ``[1,024]`` and ``[1,200, 512]``, which YAML reads as two and three numbers. ``[64,128]`` is a pair."""
    pairs = list(itertools.pairwise(node.value))
    joined = [f"{a.value},{b.value}" for a, b in pairs if b.start_mark.index == a.end_mark.index + 1]
    spaced = len(joined) < len(pairs)
    for text in joined:
        if re.fullmatch(r"\d+,0\d+", text) or (spaced and re.fullmatch(r"\d,\d{3}|0,\d+", text)):
            raise ValueError(
                f"{path}, line {node.start_mark.line + 1} has {text} in a list, which YAML reads as two numbers. "
                "Write one number without a comma, as 1024 or 0.5, or put a space after the comma."
            )
