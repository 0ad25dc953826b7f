"""Imports point one way, and the public surface is what the manual says."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch as th
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

import sb3_gauss
from sb3_gauss.algorithms.loading import ALGORITHMS
from sb3_gauss.arguments import accepted_arguments
from sb3_gauss.distributions import FAMILIES

PACKAGE = Path(sb3_gauss.__file__).parent
LAYERS = [
    "checks finite keys",
    "arguments",
    "distributions",
    "networks",
    "storage",
    "policies",
    "accelerate envs replay",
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
PUBLIC = {
    "sb3_gauss": "GaussPolicy RecurrentGaussPolicy from_stock PPO MPO VIREL D2TD3 STD3 NASTD3 SAC load export_policy "
    "NonFiniteError OffPolicyActorCritic DiagnosticsCallback VectorEnvAdapter",
    "sb3_gauss.distributions": "ActionDistribution WishartNormal " + " ".join(f.__name__ for f in FAMILIES.values()),
    "sb3_gauss.networks": "Critic MLP",
    "sb3_gauss.wrappers": "GuidedAction ShrinkToBounds",
    "sb3_gauss.opponent": "OpponentModel OpponentModelCallback",
    "sb3_gauss.imitation": "Demonstrations clone distill",
    "sb3_gauss.zoo": "register",
}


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
def test_the_public_names_are_deliberate_and_documented(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    for value in (getattr(module, public) for public in module.__all__):
        assert value.__doc__, value
        parameters = inspect.signature(value).parameters.values() if value is not sb3_gauss.NonFiniteError else ()
        named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        inherited = sb3_gauss.GaussPolicy.__doc__ if value is sb3_gauss.RecurrentGaussPolicy else ""
        inherited += "".join(base.__doc__ or "" for base in getattr(value, "__mro__", ()))
        assert not [p for p in named if p[0] != "_" and f":param {p}:" not in value.__doc__ + inherited], value


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
def test_an_algorithms_signature_lists_each_argument_that_it_documents(algorithm):
    ours = [base for base in algorithm.__mro__ if base.__module__.startswith("sb3_gauss.")]
    documented = {name for base in ours for name in re.findall(r"(?m)^ *:param (\w+):", base.__doc__)}
    listed = set(inspect.signature(algorithm).parameters) - {"_init_setup_model"}
    assert documented <= listed <= documented | set(inspect.signature(OffPolicyAlgorithm).parameters)
    assert listed == set(accepted_arguments(algorithm)) and "learning_rate" in listed
    assert ("use_sde" in listed) == (algorithm is sb3_gauss.SAC)  # it has a place among SB3's positional arguments


def test_only_accelerate_uses_private_names_of_torch():
    layer, normal = th.nn.Linear(1, 1), th.distributions.Normal(0, 1)
    owners = [th.Tensor, layer, th.optim.Adam(layer.parameters()), normal]
    private = {name for owner in owners for name in dir(owner) if name[0] == "_" and not name.endswith("__")}
    private |= {"_metadata", "_dynamo", "_inductor"}
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("accelerate/*.py")):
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
