"""Imports point one way, and the public surface is what the manual says."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import stable_baselines3 as sb3
import torch as th

import sb3_gauss
from sb3_gauss.algorithms.loading import ALGORITHMS
from sb3_gauss.arguments import accepted_arguments
from tests.algorithms.off_policy.support import make

PACKAGE = Path(sb3_gauss.__file__).parent
LAYERS = [
    "checks finite keys",
    "arguments",
    "distributions",
    "networks",
    "storage",
    "accelerate",
    "policies",
    "envs replay",
    "algorithms",
    "convert",
    "export imitation opponent wrappers",
    "__init__",
    "zoo",
    "compare",
    "cli",
    "__main__",
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
MANUAL = (PACKAGE.parent / "docs" / "api.md").read_text()
PUBLIC = [
    "sb3_gauss",
    *(f"sb3_gauss.{x}" for x in ["distributions", "networks", "wrappers", "opponent", "imitation", "zoo"]),
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            top, _, rest = name.partition(".")
            target = rest.partition(".")[0] if rest.partition(".")[0] in HEIGHT else "__init__"
            if top == "sb3_gauss" and target != layer:
                assert HEIGHT[target] < HEIGHT[layer], f"{path} imports {name}"
            if top == "rl_zoo3":
                assert layer in ("zoo", "compare"), f"{path} imports the Zoo"


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_those_of_the_reference_and_are_documented(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(re.findall(rf"(?m)^::: {re.escape(name)}\.(\w+)$", MANUAL))
    for value in (getattr(module, public) for public in module.__all__):
        assert value.__doc__, value
        parameters = inspect.signature(value).parameters.values() if value is not sb3_gauss.NonFiniteError else ()
        named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        inherited = sb3_gauss.GaussPolicy.__doc__ if value is sb3_gauss.RecurrentGaussPolicy else ""
        inherited += "".join(base.__doc__ or "" for base in getattr(value, "__mro__", ()))
        assert not [p for p in named if p[0] != "_" and f":param {p}:" not in value.__doc__ + inherited], value


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
def test_an_algorithm_takes_each_argument_that_it_documents_and_documents_those_that_sb3_lacks(algorithm):
    ours = [base for base in algorithm.__mro__ if base.__module__.startswith("sb3_gauss.")]
    documented = {name for base in ours for name in re.findall(r"(?m)^ *:param (\w+):", base.__doc__)}
    stock = accepted_arguments(sb3.PPO if algorithm is sb3_gauss.PPO else sb3.SAC)
    assert documented <= accepted_arguments(algorithm).keys() <= documented | stock.keys()


@pytest.mark.parametrize("name", ["sac", "mpo", "virel", "td3", "std3", "d2td3", "nastd3"])
def test_a_built_in_algorithm_uses_no_private_part_of_its_base_class(name):
    tree = ast.parse((PACKAGE / "algorithms" / "off_policy" / f"{name}.py").read_text())
    names = {getattr(node, "attr", None) or getattr(node, "name", None) for node in ast.walk(tree)}
    private = {x for x in dir(make(sb3_gauss.STD3)) if x[0] == "_" and x[-1] != "_"}
    assert not names & private - {"_n_updates", "_setup_model"}  # those are SB3's


def test_only_accelerate_uses_private_names_of_torch():
    layer, normal = th.nn.Linear(1, 1), th.distributions.Normal(0, 1)
    owners = [th.Tensor, layer, th.optim.Adam(layer.parameters()), normal]
    private = {name for owner in owners for name in dir(owner) if name[0] == "_" and not name.endswith("__")}
    private |= {"_metadata", "_dynamo", "_inductor"}
    for path in set(PACKAGE.rglob("*.py")) - {*PACKAGE.glob("accelerate/*.py"), PACKAGE / "networks" / "modes.py"}:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        used |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        assert not used & private, path
        assert not re.findall(r"\b(?:th|torch)(?:\.\w+)*\._[a-z]\w*", path.read_text()), path


def test_importing_the_package_loads_no_heavy_part_and_changes_no_global_state():
    code = (
        "import sys, gymnasium, torch; before = gymnasium.wrappers.TimeLimit, torch.get_rng_state().tolist();"
        "import sb3_gauss; assert before == (gymnasium.wrappers.TimeLimit, torch.get_rng_state().tolist());"
        "assert not {'rl_zoo3', 'dask', 'torch._inductor.compile_fx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
