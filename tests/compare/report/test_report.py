import csv
import json

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.text import Text

from sb3_gauss.cli import main
from sb3_gauss.compare.defaults import in_effect
from sb3_gauss.compare.report import latex, plots
from sb3_gauss.compare.report.results import Results
from sb3_gauss.compare.report.tables import sections
from tests.compare.helpers import write
from tests.zoo.helpers import ROOT


def rows(results, title):
    (section,) = [section for section in sections(results) if section.title.startswith(title)]
    return {row[0]: row[1:] for row in section.rows}


def test_the_tables_hold_the_right_numbers(tmp_path):
    scores = {("a", "X"): [0, 0, 0], ("b", "X"): [9, 10, 11], ("a", "Y"): [490] * 3, ("b", "Y"): [990] * 3}
    results = write(tmp_path, scores)
    assert rows(results, "X")["b"] == ["3 of 3", "10.0 [7.5, 12.5]", "+10.0 [+7.5, +12.5]", "9 s", "3 s"]
    across = rows(results, "Across 2 tasks")
    assert across["a"][0] == "0.50 [0.50, 0.50]"  # halfway from random to the best, on either task
    assert across["b"][1:] == ["+0.50 [+0.44, +0.56]", "1.00 [0.63, 1.00]"]
    assert rows(Results(tmp_path, baseline="b"), "Across")["a"][1:] == ["-0.50 [-0.56, -0.44]", "0.00 [0.00, 0.37]"]


def test_failing_does_not_pay_and_gaps_are_said(tmp_path):
    scores = {("a", "X"): [-20, 5, 6], ("b", "X"): [9, None, None, ...], ("c", "X"): [...], ("c", "Y"): [1]}
    results = write(tmp_path, scores, source="rl_zoo3/ppo.yml: default")
    assert rows(results, "X")["b"][:2] == ["1 of 4, 2 failed, 1 pending", "9.0"]
    assert rows(results, "Across")["b"][2].startswith("0.33")
    assert rows(results, "Across")["c"][0] == "not run on every task"
    assert rows(results, "Failed")["b"] == ["X", "2", "it <broke>"]
    notes = " ".join(note for section in sections(results) for note in section.notes + section.details)
    assert "a is not tuned" in notes and "to compare with: Y" in notes and "X -10 to 9" in notes
    assert "5 runs spent over a fifth of their time waiting" in notes


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (dict(steps=104), None),
        (dict(steps=128), "1. a took 128 steps"),
        (dict(config=dict(steps=99, eval_episodes=2)), "1. a pools runs with different configs: steps"),
    ],
)
def test_an_unfair_run_is_pointed_out(tmp_path, no_plots, change, note):
    write(tmp_path, {("1. a", "X"): [1, 2, 3]})
    path = max((tmp_path / "runs").iterdir())
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert main(["report", str(tmp_path)]) == 0
    html = MarkdownIt().render((tmp_path / "report.md").read_text())
    assert f"<p>{note}" in html if note else "<p>1. a" not in html


@pytest.mark.parametrize("envs", ["X", "YX"])
def test_the_terminal_ends_with_the_returns_and_the_picture(tmp_path, capsys, no_plots, envs):
    write(tmp_path, {(arm, env): scores for arm, scores in dict(a=[1], b=[3, None]).items() for env in envs})
    assert main(["report", str(tmp_path)]) == 0
    out = capsys.readouterr().out
    *_, title, _, _, _, row, note, _, picture = filter(str.strip, out.splitlines())
    assert title == "X, 100 steps" and "+2.00" in row and "too few seeds" in note
    assert picture.endswith(str(tmp_path / "curves_steps.png"))
    assert "it <broke>" in out and ("Across" in out) == ("random actions" in out) == (envs == "YX")
    assert "Z80" not in out and all(text in (tmp_path / "report.md").read_text() for text in ("Z80", "X -10 to 3"))


def test_a_task_that_nobody_learned_keeps_its_order(tmp_path):
    scores = write(tmp_path, {("a", "X"): [-50, -40], ("b", "X"): [-30, -30]}).normalized("X")
    assert (list(scores["a"]), list(scores["b"])) == ([0, 0.5], [1, 1])


def test_names_stay_text_in_every_output(tmp_path, capsys):
    names = ["[/bold] :fire:", "a|b *c* <i>", "=1+1", r"$\nope{$", "_hidden_", "[x](y)", '0.10,"q"', "名前"]
    results = write(tmp_path, {(name, "X"): [1] for name in names})
    assert main(["report", str(tmp_path)]) == 0
    out = capsys.readouterr().out
    assert all(name in out for name in names)

    tokens = MarkdownIt().enable("table").parse((tmp_path / "report.md").read_text(encoding="utf-8"))
    texts = {t.children[0].content for t in tokens if t.children and [c.type for c in t.children] == ["text"]}
    assert set(names) <= texts
    with (tmp_path / "runs.csv").open(encoding="utf-8", newline="") as file:
        assert [row["arm"] for row in csv.DictReader(file)] == [name.replace("=", "'=") for name in names]
    for name, _, figure in plots.figures(results):
        assert set(names) <= {text.get_text() for text in figure.findobj(Text)}
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert f"({name}.png)" in (tmp_path / "report.md").read_text(encoding="utf-8")
    table = (tmp_path / "table.tex").read_text(encoding="utf-8")
    for text in ("{[}/bold]", r"a\textbar{}b {*}c{*} \textless{}i", r"\$\textbackslash{}nope\{\$", r"\_hidden\_"):
        assert f"\n{text}" in table


def test_a_curve_spans_only_what_every_seed_covers(tmp_path):
    grid, returns = plots.mean_curve(write(tmp_path, {("a", "X"): [4, 8]}).runs("a", "X"), "seconds")
    assert (grid[0], grid[-1]) == (1, 2)
    np.testing.assert_allclose(returns[:, -1], [4, 4])


def test_names_that_all_look_like_numbers_stay_as_they_are_written(tmp_path, no_plots):
    write(tmp_path, {(name, "X"): [1] for name in ("0.10", "1e-3")})
    assert main(["report", str(tmp_path)]) == 0
    html = MarkdownIt().enable("table").render((tmp_path / "report.md").read_text())
    assert "<td>0.10</td>" in html and "<td>1e-3</td>" in html


def test_a_study_without_a_finished_run_has_a_report(tmp_path, capsys):
    write(tmp_path, {("a", "X"): [None, ...]})
    assert main(["report", str(tmp_path)]) == 0
    assert "No run has finished" in capsys.readouterr().out
    with (tmp_path / "runs.csv").open() as file:
        assert [row["status"] for row in csv.DictReader(file)] == ["failed", "pending"]


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("study.json", json.dumps(dict(format="sb3-gauss comparison", version=99)), "Upgrade sb3-gauss"),
        ("study.json", "[]", "not of the format"),
        ("study.json", "{", "damaged"),
        ("runs/*.json", "{", "Delete it"),
        ("runs/*.json", json.dumps(dict(status="done", version=99)), "Upgrade sb3-gauss"),
    ],
)
def test_a_newer_or_damaged_folder_is_explained(tmp_path, capsys, pattern, content, message):
    write(tmp_path, {("a", "X"): [1]})
    next(tmp_path.glob(pattern)).write_text(content)
    assert main(["report", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err


def test_no_headline_claims_more_than_the_difference_does(tmp_path):
    results = write(tmp_path, {("a", "X"): [-9.2, -8.9, -8.5], ("b", "X"): [-8.1, -6.0, -5.4]})
    first, across = sections(results)[:2]
    assert first.rows[1][3] == "+2.37 [-0.91, +5.64]"
    assert across.rows[1][2].startswith("+0.68 [-0.2") and across.rows[1][3] == "1.00 [0.45, 1.00]"
    assert all("do not show a difference in return from a for: b" in " ".join(s.notes) for s in (first, across))
    assert rows(write(tmp_path / "one", {("a", "X"): [1], ("b", "X"): [2]}), "Across")["b"][2] == ""


@pytest.fixture
def goals(tmp_path):
    """Arm a never succeeds, and its environment then gives no ``is_success``. One run of b fails."""

    def extra(arm, env, seed):
        metrics = {"slip_%": 1.0 + seed} | ({"is_success": 1.0} if arm == "b" else {})
        curve = dict(steps=[50, 100], seconds=[1, 2], returns=[0, 1]) | {
            f"info/{k}": [0, x] for k, x in metrics.items()
        }
        log = {"steps": [50, 100], "train/std": [1, None if seed else 0.5], f"train/{arm}_loss": [2, 1]}
        return dict(metrics=metrics, curve=curve, eval_curve=curve, log=log)

    scores = {("a", "X"): [1, 2, 3], ("b", "X"): [4, 5, 6], ("a", "Y"): [1, 2, 3], ("b", "Y"): [4, 5, 6, None]}
    folder = write(tmp_path, scores, extra=extra).folder
    folder.metrics = ["slip_%"]
    folder.save_plan()
    return Results(tmp_path)


def test_metrics_are_in_every_table(goals, tmp_path, no_plots):
    slip = "2.00 [-0.48, 4.48]"
    assert rows(goals, "X")["a"][3:5] == ["0.00 [0.00, 0.39]", slip]
    assert rows(goals, "Y")["b"][3:5] == ["1.00 [0.61, 1.00]", slip]
    assert rows(goals, "Metrics on X")["b"] == ["+1.00 [+0.45, +1.00]", "+0.00 [-2.27, +2.27]"]
    assert rows(goals, "Across")["b"][3:] == ["0.88 [0.48, 1.00]", "2.00 [0.87, 3.13]"]  # the failed run counts
    table = latex.table(goals)
    assert r"arm & runs & return & success rate & slip\_\% \\" in table
    assert r"b & 3 of 4 & $5.00$ {\scriptsize$[2.52, 7.48]$} & $1.00$ {\scriptsize$[0.61, 1.00]$} &" in table
    across = next(line for line in table.splitlines() if line.startswith("b & 6 of 7 & "))
    assert r"& $0.88$ {\scriptsize$[0.48, 1.00]$} & $2.00$" in across
    assert main(["report", str(tmp_path)]) == 0
    with (tmp_path / "runs.csv").open() as file:
        assert [row["info/is_success"] for row in csv.DictReader(file)] == [*["0.0"] * 6, *["1.0"] * 6, ""]


def test_every_figure_has_the_metrics_and_one_colour_for_an_arm_whatever_the_baseline(goals, tmp_path):
    figures = {name: figure for name, _, figure in plots.figures(Results(tmp_path, baseline="b"))}
    lines = [line for figure in figures.values() for axes in figure.axes for line in axes.lines]
    colours = {(line.get_label(), line.get_color()) for line in lines if line.get_label() in ("a", "b")}
    assert colours == {("a", "#000000"), ("b", "#E69F00")}
    assert [axes.get_xlabel() for axes in figures["aggregate"].axes][1:] == ["success rate", "slip_%"]
    assert figures["aggregate"].axes[2].lines[1].get_xdata() == pytest.approx([0.87, 3.13], abs=0.01)
    for name in ("curves_eval", "curves_steps", "curves_seconds"):
        assert [axes.get_ylabel() for axes in figures[name].axes] == ["return", "success rate", "slip_%"] * 2
        assert [line.get_ydata()[-1] for line in figures[name].axes[1].lines] == [1, 0]
    log = next(figure for name, figure in figures.items() if name.startswith("training_X"))
    drawn = {axes.get_title(): [line.get_label() for line in axes.lines] for axes in log.axes}
    assert drawn == {"train/std": ["b", "a"], "train/a_loss": ["a"], "train/b_loss": ["b"]}


def test_a_guided_arm_is_pointed_out_and_does_not_set_the_scale(tmp_path):
    guided = dict(metrics={"guide_weight": 0.8}, random_score=4)
    results = write(tmp_path, {("a", "X"): [1], ("b", "X"): [5]}, extra=lambda arm, *_: guided if arm == "b" else {})
    assert results.scale("X") == (-10, 5)
    assert "b is scored with its guide at weight 0.8" in " ".join(sections(results)[0].notes)


@pytest.mark.parametrize(("stored", "tau"), [("release_0_1/comparison", ""), ("comparison_v2", "(0.005)")])
def test_the_settings_of_each_arm_are_those_that_were_recorded(stored, tau):
    results = Results(ROOT / "tests/stored" / stored)
    table = {name: dict(zip(results.arms, row, strict=True)) for name, row in rows(results, "Settings").items()}
    assert table["entry"]["mpo"] == "sb3_gauss/mpo.yml: Pendulum-v1"
    assert (table["gamma"]["mpo"], table["tau"]["std3"], table["tau"]["gauss_ppo"]) == ("0.98", tau, "")


def test_the_settings_are_those_that_a_model_is_built_with(tmp_path):
    arms = {
        "sac": ("gauss_sac", {}),
        "subclass": ("gauss_sac", {}),
        "layer": ("gauss_sac", {"layer_norm": True}),
        "preset": ("gauss_ppo", {"preset": "stock", "log_std_init": -1}),
    }

    def record(arm, env, seed):
        (algo, options), name = arms[arm], "lab.MySAC" if arm == "subclass" else arms[arm][0]
        given = {"policy": "MlpPolicy", "policy_kwargs": options}
        defaults = in_effect(released[algo], given)
        defaults[name] = defaults.pop(algo)
        return dict(config=dict(algo=name, steps=100, eval_episodes=2, hyperparams=given), defaults=defaults)

    released = json.loads((ROOT / "tests/stored/release_0_2/comparison/study.json").read_text())["defaults"]
    table = rows(write(tmp_path, {(arm, "X"): [1] for arm in arms}, extra=record), "Settings")
    assert table["learning_rate"][0].startswith("(LinearSchedule(end=") and "policy_kwargs.X" not in table
    assert table["policy_kwargs.norm"] == ["(batch)", "(batch)", "", ""]
    assert table["policy_kwargs.layer_norm"] == ["", "", "True", "(False)"]
    preset = {name: row[-1] for name, row in table.items()}
    assert (preset["policy_kwargs.activation_fn"], preset["policy_kwargs.std_init"]) == ("(tanh)", "")
    assert table["precision"][0] == "(float32)"
