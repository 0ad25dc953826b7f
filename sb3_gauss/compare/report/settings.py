"""The report's table of each arm's resolved settings, side by side."""

from sb3_gauss.compare.folder import Record
from sb3_gauss.compare.report.results import Results
from sb3_gauss.compare.report.section import Section
from sb3_gauss.policies.options.presets import PRESETS
from sb3_gauss.zoo.config.values import Config, without

# When the user gives the policy option on the left, the default of the one on the right is not used.
_REPLACES = {"log_std_init": "std_init", "ortho_init": "weight_init", "layer_norm": "norm", "norm": "layer_norm"}


def settings(results: Results, env: str) -> Section | None:
    """Return a table with a column for each arm that has a finished run on ``env``."""
    finished = {arm: results.runs(arm, env, "done") for arm in results.arms}
    columns = {arm: _resolved(runs[0]) for arm, runs in finished.items() if runs}
    if not columns:
        return None
    names = sorted({name for column in columns.values() for name in column} - {"entry", "algo"})
    rows = [[name, *(column.get(name, "") for column in columns.values())] for name in ["entry", "algo", *names]]
    note = (
        "A value in parentheses is a default; the others come from the entry or the study. Where a cell is empty, "
        "the arm has no such setting, or its default is None or was not recorded, as a stock policy's is not. A "
        "default that goes by spaces depends on the observations and the actions, as the policy's manual says."
    )
    return Section(f"Settings on {env}", ["setting", *columns], rows, [note], in_terminal=False)


def _resolved(run: Record) -> dict[str, str]:
    algo, given = run["config"].get("algo"), run["config"].get("hyperparams", {})
    recorded = run["defaults"] or {}
    defaults = run.get("stock_defaults", {}) | recorded.get(algo, {})
    for policy in recorded.keys() - {algo}:
        defaults["policy_kwargs"] = _policy_defaults(recorded[policy], given.get("policy_kwargs") or {})
    cells = {name: f"({_text(value)})" for name, value in _flat(defaults).items() if value is not None}
    return cells | {name: _text(value) for name, value in _flat(given | {"entry": run["source"], "algo": algo}).items()}


def _policy_defaults(recorded: Config, given: Config) -> Config:
    """Return the defaults that a policy was built with, after its preset and without those that are not used."""
    options = {**recorded, **PRESETS.get(given.get("preset", ""), {})}
    replaced = {_REPLACES[name] for name in given if name in _REPLACES}
    if "norm" in options:
        replaced.add("norm" if options["norm"] == "auto" else "layer_norm")
    if "normalizer" in options:  # the defaults of the keys of that option
        options["normalize_observations.defaults"] = options.pop("normalizer")
    return without(options, replaced)


def _text(value: object) -> str:
    """Format a setting. A record stores an object as its class and attributes, which is shown as a constructor call."""
    if isinstance(value, dict) and len(value) == 1:
        ((kind, attributes),) = value.items()
        if "." in kind and isinstance(attributes, dict):
            return f"{kind.rpartition('.')[2]}({', '.join(f'{k}={_text(v)}' for k, v in attributes.items())})"
    return str(value)


def _flat(values: Config) -> Config:
    options = values.get("policy_kwargs") or {}
    flat = {name: value for name, value in values.items() if name != "policy_kwargs"}
    return flat | {f"policy_kwargs.{name}": value for name, value in options.items()}
