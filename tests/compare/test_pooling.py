"""Runs under different configs or defaults are never pooled."""

import json
import shutil

import pytest
from rl_zoo3 import ALGOS

from sb3_gauss import GaussPolicy
from sb3_gauss.cli import main
from sb3_gauss.compare.defaults import changed_defaults, package_defaults
from sb3_gauss.compare.folder import Folder, run_name
from sb3_gauss.policies.options import presets
from sb3_gauss.storage.locks import locked
from sb3_gauss.zoo import register
from tests.compare.helpers import arm, compare_args, records
from tests.zoo.helpers import OURS
from tests.zoo.later_release import change_arguments, change_entries, change_policy

pytestmark = pytest.mark.usefixtures("no_plots", "in_this_process")
TUNED = arm("mpo") | {"tuned": True}


def test_a_rerun_adds_to_the_folder_even_without_models_and_refuses_changes(tmp_path, capsys):
    assert main(compare_args(tmp_path, {"a": arm()})) == 0
    first = records(tmp_path)["a", 0]
    shutil.rmtree(tmp_path / "out/models")
    assert main(compare_args(tmp_path, {"b": arm(gamma=0.5)})) == 0
    assert main(compare_args(tmp_path, {"a": arm(), "b": arm(gamma=0.5)}, "--arms", "a", "--seeds", 2)) == 0
    after = records(tmp_path)
    assert set(after) == {("a", 0), ("a", 1), ("b", 0)} and after["a", 0] == first
    assert "difference from a" in capsys.readouterr().out

    assert main(compare_args(tmp_path, {"b": arm(gamma=0.6)})) == 2
    error = capsys.readouterr().err
    assert "hyperparams.gamma was 0.5, and is now 0.6" in error and "new name" in error
    assert main(compare_args(tmp_path, {"c": arm()}, steps=64)) == 2
    assert "steps was 32, and is now 64. Use a new folder.\n" in capsys.readouterr().err
    with locked(tmp_path / "out"):
        assert main(compare_args(tmp_path, {"c": arm()})) == 2
    assert "Another process" in capsys.readouterr().err
    assert records(tmp_path) == after and list(Folder(tmp_path / "out").seeds) == ["a", "b"]


def test_runs_copied_from_another_folder_are_kept_and_checked(tmp_path, capsys):
    here = tmp_path / "here"
    for name, seed, gamma in (("here", 0, 0.5), ("other", 1, 0.6), ("same", 2, 0.5)):
        (tmp_path / name).mkdir()
        assert main(compare_args(tmp_path / name, {"a": arm(gamma=gamma)}, seeds=[seed])) == 0
        if name != "here":
            shutil.copytree(tmp_path / name / "out/runs", here / "out/runs", dirs_exist_ok=True)
    before = records(here)
    assert main(compare_args(here, {"a": arm(gamma=0.5)}, seeds=[0, 1, 2])) == 2
    assert "hyperparams.gamma was 0.6, and is now 0.5" in capsys.readouterr().err
    assert main(compare_args(here, {"a": arm(gamma=0.5)}, seeds=[0, 2])) == 0
    assert "2 of 2" in capsys.readouterr().out and records(here) == before


def change(monkeypatch, folder, tau=0.3, activation="elu", gamma=0.7):
    change_arguments(monkeypatch, "mpo", tau=tau)
    change_policy(monkeypatch, "mpo", activation_fn=activation)
    change_entries(monkeypatch, folder, "mpo", gamma=gamma)


@pytest.fixture
def begun(tmp_path, monkeypatch):
    change(monkeypatch, tmp_path)
    assert main(compare_args(tmp_path, {"old": TUNED})) == 0


@pytest.mark.parametrize(
    ("later", "words"),
    [
        (dict(tau=0.4), "mpo.tau was 0.3, and is now 0.4"),
        (dict(activation="tanh"), "MPOPolicy.activation_fn was elu, and is now tanh"),
        (dict(gamma=0.6), "hyperparams.gamma was 0.7, and is now 0.6"),
    ],
    ids=["constructor", "policy", "entry"],
)
def test_an_arm_whose_settings_have_changed_takes_no_seed_but_a_new_arm_does(
    begun, tmp_path, monkeypatch, capsys, later, words
):
    change(monkeypatch, tmp_path, **later)
    assert main(compare_args(tmp_path, {"old": TUNED}, seeds=2)) == 2
    error = capsys.readouterr().err
    assert "Arm 'old'" in error and words in error
    assert main(compare_args(tmp_path, {"old": TUNED, "new": TUNED}, "--arms", "new")) == 0
    assert set(records(tmp_path)) == {("old", 0), ("new", 0)}


def test_an_arm_whose_defaults_have_changed_takes_no_environment_but_may_stay_in_the_study(
    begun, tmp_path, monkeypatch, capsys
):
    change(monkeypatch, tmp_path, tau=0.4)
    assert main(compare_args(tmp_path, {"old": TUNED}, envs=["CameraToy-v0"])) == 2
    assert "mpo.tau was 0.3" in capsys.readouterr().err
    assert main(compare_args(tmp_path, {"old": TUNED, "new": TUNED})) == 0
    assert [records(tmp_path)[name, 0]["defaults"]["mpo"]["tau"] for name in ("old", "new")] == [0.3, 0.4]


def test_an_arm_of_ours_from_format_2_takes_no_seed_though_what_it_recorded_is_unchanged(begun, tmp_path, capsys):
    record = records(tmp_path)["old", 0]
    del record["version"]
    Folder(tmp_path / "out").record_file(("old", "Toy-v0", 0)).write_text(json.dumps(record))
    assert main(compare_args(tmp_path, {"old": TUNED}, seeds=2)) == 2
    assert "recorded only some of its defaults" in capsys.readouterr().err


def test_a_default_that_the_arm_overrides_may_change(begun, tmp_path, monkeypatch):
    change_arguments(monkeypatch, "mpo", batch_size=5, compile=False)
    assert main(compare_args(tmp_path, {"old": TUNED}, seeds=2)) == 0


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda record: record["defaults"]["mpo"].update(tau=0.9), "mpo.tau was"),
        (lambda record: record.pop("defaults"), "did not record them"),
    ],
    ids=["other", "unknown"],
)
def test_a_copied_record_is_not_pooled_in_silence(begun, tmp_path, capsys, edit, words):
    record = records(tmp_path)["old", 0] | {"seed": 1}
    edit(record)
    file = tmp_path / "out/runs" / f"{run_name(('old', 'Toy-v0', 1))}.json"
    file.write_text(json.dumps(record))
    assert main(compare_args(tmp_path, {"old": TUNED}, seeds=2)) == 2
    error = capsys.readouterr().err
    assert words in error and str(file) in error

    study = json.loads((tmp_path / "out/study.json").read_text())
    (tmp_path / "out/study.json").write_text(json.dumps(study | {"seeds": {"old": {"Toy-v0": [0, 1]}}}))
    assert main(["report", str(tmp_path / "out")]) == 0
    report = " ".join(capsys.readouterr().out.split())
    assert "old pools seeds [1], trained under other defaults" in report and words in report


@pytest.mark.parametrize(
    ("rate", "recorded", "words"),
    [
        ("lambda left: left / 100", {"<run_path>.<lambda>": [None, 100], "(reads)": {}}, "without a hash of its text"),
        ("'lin_1e-2'", "lin_1e-2", "linear schedule ended below 0"),
    ],
    ids=["function", "schedule"],
)
def test_a_stock_arm_of_format_2_takes_no_seed_if_its_code_may_differ(tmp_path, capsys, rate, recorded, words):
    (tmp_path / "conf.py").write_text(f"hyperparams = dict(default=dict(learning_rate={rate}))")
    arms = {"a": arm() | {"tuned": True, "conf": "conf.py"}}
    assert main(compare_args(tmp_path, arms, steps=24)) == main(compare_args(tmp_path, arms, steps=24, seeds=2)) == 0
    assert "below 0" not in capsys.readouterr().out
    record = records(tmp_path)["a", 0]
    del record["version"]
    record["config"]["hyperparams"]["learning_rate"] = recorded
    (tmp_path / "out/runs" / f"{run_name(('a', 'Toy-v0', 0))}.json").write_text(json.dumps(record))
    assert main(compare_args(tmp_path, arms, steps=24, seeds=2)) == 0
    assert ("below 0" in capsys.readouterr().out) == ("lin_" in rate)
    assert main(compare_args(tmp_path, arms, steps=24, seeds=3)) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("algo", OURS)
def test_the_defaults_of_every_algorithm_and_its_policy_are_recorded_as_plain_data(algo):
    register()
    alias, policy = next(iter(ALGOS[algo].policy_aliases.items()))
    defaults = package_defaults(algo, alias)
    assert json.loads(json.dumps(defaults, allow_nan=False)) == defaults
    assert {"gamma", "learning_rate", "batch_size"} <= defaults[algo].keys()
    assert defaults[policy.__name__].keys() == policy.defaults.keys()


def test_a_change_of_what_a_default_stands_for_is_noticed(monkeypatch):
    register()
    before = package_defaults("mpo", "MlpPolicy") | package_defaults("ppo", GaussPolicy)
    monkeypatch.setattr(ALGOS["mpo"], "auto_tau", 0.5)
    monkeypatch.setitem(presets._USUAL, "activation_fn", "selu")
    changes = changed_defaults(before, package_defaults("mpo", "MlpPolicy") | package_defaults("ppo", GaussPolicy))
    assert "tau" in changes
    assert "selu" in changes


def test_a_subclass_of_our_policy_has_its_parents_defaults_unless_it_declares_its_own():
    class Inheriting(GaussPolicy):
        pass

    class Declaring(GaussPolicy):
        defaults = GaussPolicy.defaults | {"activation_fn": "selu"}

    assert package_defaults("ppo", Inheriting).keys() == {"GaussPolicy"}
    assert package_defaults("ppo", Declaring)["Declaring"]["activation_fn"] == "selu"
    assert package_defaults("ppo", "MlpPolicy") == {}
