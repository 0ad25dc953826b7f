"""Change what a later release may change: defaults of constructors and policies, and the shipped entries."""

import functools
import inspect
import shutil

import yaml
from rl_zoo3 import ALGOS

from sb3_gauss.zoo import register
from sb3_gauss.zoo.config import entries


def change_arguments(monkeypatch, algo, **defaults):
    """Give an algorithm's constructor other defaults."""
    register()
    original = ALGOS[algo].__init__

    @functools.wraps(original)
    def __init__(self, *args, **kwargs):
        original(self, *args, **defaults | kwargs)

    signature = inspect.signature(original)
    changed = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=v) for name, v in defaults.items()]
    kept = [p for p in signature.parameters.values() if p.name not in defaults]
    __init__.__signature__ = signature.replace(parameters=sorted(kept + changed, key=lambda p: p.kind))
    monkeypatch.setattr(ALGOS[algo], "__init__", __init__)


def change_policy(monkeypatch, algo, **defaults):
    register()
    policy = ALGOS[algo].policy_aliases["MlpPolicy"]
    monkeypatch.setattr(policy, "defaults", policy.defaults | defaults)


def change_entries(monkeypatch, folder, algo, **changes):
    """Lay ``changes`` over every shipped entry of an algorithm, in a copy under ``folder``."""
    if not (folder / "shipped").exists():
        shutil.copytree(entries.OUR_FOLDER, folder / "shipped")
    monkeypatch.setattr(entries, "OUR_FOLDER", folder / "shipped")
    file = folder / "shipped" / f"{algo}.yml"
    file.write_text(yaml.safe_dump({env: entry | changes for env, entry in yaml.safe_load(file.read_text()).items()}))
