"""Change what a later release may change: defaults of constructors and policies, and the shipped entries."""

import functools
import inspect
import shutil

import yaml
from rl_zoo3 import ALGOS

from sb3_gauss.zoo import config, register


def change_arguments(monkeypatch, algo, **defaults):
    """Give an algorithm other defaults. A name that it does not have becomes a new argument, and an attribute."""
    register()
    algorithm = ALGOS[algo]
    original, signature = algorithm.__init__, inspect.signature(algorithm.__init__)
    known = {name for base in algorithm.__mro__ for name in inspect.signature(base.__init__).parameters}

    @functools.wraps(original)
    def __init__(self, *args, **kwargs):
        kwargs = defaults | kwargs
        vars(self).update({name: kwargs.pop(name) for name in defaults.keys() - known})
        original(self, *args, **kwargs)

    changed = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=v) for name, v in defaults.items()]
    kept = [p for p in signature.parameters.values() if p.name not in defaults]
    __init__.__signature__ = signature.replace(parameters=sorted(kept + changed, key=lambda p: p.kind))
    monkeypatch.setattr(algorithm, "__init__", __init__)


def change_policy(monkeypatch, algo, **defaults):
    register()
    policy = ALGOS[algo].policy_aliases["MlpPolicy"]
    monkeypatch.setattr(policy, "defaults", policy.defaults | defaults)


def change_entries(monkeypatch, folder, algo, **changes):
    """Lay ``changes`` over every shipped entry of an algorithm, in a copy under ``folder``."""
    if not (folder / "shipped").exists():
        shutil.copytree(config.OUR_FOLDER, folder / "shipped")
    monkeypatch.setattr(config, "OUR_FOLDER", folder / "shipped")
    file = folder / "shipped" / f"{algo}.yml"
    file.write_text(yaml.safe_dump({env: entry | changes for env, entry in yaml.safe_load(file.read_text()).items()}))


def change_everything(monkeypatch, folder):
    for algo in ("gauss_ppo", "mpo", "std3"):
        change_entries(monkeypatch, folder, algo, gamma=0.5, n_envs=2)
        change_policy(monkeypatch, algo, activation_fn="elu")
    change_arguments(monkeypatch, "gauss_ppo", vf_coef=0.123)
    for algo in ("mpo", "std3"):
        change_arguments(monkeypatch, algo, reward_scale=0.123)


def activations(model):
    """Return the activation functions that the model's policy is built with."""
    return {name for module in model.policy.modules() if (name := type(module).__name__) in ("ReLU", "ELU", "Tanh")}
