"""Read hand-written YAML.

Plain PyYAML reads ``1e-3`` and ``None`` as strings, and silently keeps the last value of a repeated key.
"""

import codecs
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from sb3_gauss.zoo.limits import check_size, too_deep, walk

MAX_BYTES = 1_000_000
TEXT_TAG = "tag:yaml.org,2002:str"


class _Loader(yaml.SafeLoader):
    def construct_exponent(self, node: yaml.ScalarNode) -> int | float:
        number = self.construct_yaml_float(node)
        return int(number) if number.is_integer() and abs(number) < 2**53 else number  # 1e6 is usually a count

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        if re.fullmatch(r"[-+]?\d+", node.value):
            return int(node.value)  # YAML 1.1 reads 010 as eight
        return super().construct_yaml_int(node)


_Loader.add_implicit_resolver("!exponent", re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789")
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"^0\d+$"), "0")
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^None$"), "N")
_Loader.add_constructor("!exponent", _Loader.construct_exponent)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)


def read_yaml(path: Path, prepare: Callable[[yaml.Node], None] | None = None) -> dict[Any, Any]:
    """Return the mapping in a YAML file. ``prepare`` may retag nodes before they become values."""
    try:
        loader = _Loader(_read_text(path).replace("\N{NO-BREAK SPACE}", " "))  # as pasted from a web page
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise ValueError(f"{path} is empty or is not a mapping. Write it as lines of 'key: value'.")
        _check_tree(root, path)
        if prepare is not None:
            prepare(root)
        content = loader.construct_document(root)
        check_size(path, content)
        return content
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cure = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise ValueError(f"{path}{line} is not valid YAML: {error.problem}.{cure}") from None
    except RecursionError:
        raise too_deep(path) from None
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from None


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


def _check_tree(root: yaml.Node, path: Path) -> None:
    """Refuse a repeated key, a number that a comma has split, and aliases that expand without end."""
    for node in walk(path, root, _children):
        if isinstance(node, yaml.SequenceNode):
            _check_commas(node, path)
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                    if key.value in seen:
                        raise ValueError(f"{path}, line {key.start_mark.line + 1} repeats {key.value!r}. Keep one.")
                    seen.add(key.value)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [value for _, value in node.value]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_commas(node: yaml.SequenceNode, path: Path) -> None:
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
