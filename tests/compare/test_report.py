import csv
import json

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.text import Text

from sb3_gauss.cli import main
from sb3_gauss.compare import plots
from sb3_gauss.compare.folder import Folder
from sb3_gauss.compare.results import Results
from sb3_gauss.compare.tables import sections


def write(path, scores, source="constructor defaults"):
    """Make a folder from ``{(arm, env): scores}``. None is a failed run, and ... a pending one."""
    folder = Folder(path)
    folder.add([(*cell, seed) for cell, values in scores.items() for seed in range(len(values))], None)
    folder.save_plan()
    for cell, values in scores.items():
        for seed, score in enumerate(values):
            if score is ...:
                continue
            result = dict(config=dict(steps=100, eval_episodes=2), source=source, cpu="Z80", versions={"torch": "2"})
            if score is None:
                result |= dict(status="failed", error="it <broke>")
            else:
                curve = dict(steps=[10, 100], seconds=[1, 2 + seed], returns=[0, score])
                result |= dict(status="done", score=score, random_score=-10, device="cpu", curve=curve)
                result |= dict(steps=100, wall_time=9, cpu_time=3)
            folder.save_run((*cell, seed), result, {})
    return Results(path)


def rows(results, title):
    (section,) = [section for section in sections(results) if section.title.startswith(title)]
    return {row[0]: row[1:] for row in section.rows}


def test_the_tables_hold_the_right_numbers(tmp_path):
    scores = {("a", "X"): [0, 0, 0], ("b", "X"): [9, 10, 11], ("a", "Y"): [490] * 3, ("b", "Y"): [990] * 3}
    results = write(tmp_path, scores)
    assert rows(results, "X")["b"] == ["3 of 3", "10.0 [7.5, 12.5]", "+10.0 [+7.5, +12.5]", "9 s", "3 s"]
    across = rows(results, "Across 2 tasks")
    assert across["a"][0] == "0.50 [0.50, 0.50]"  # halfway from random to the best, on either task
    assert across["b"][1:] == ["2.00x", "1.00 [1.00, 1.00]"]
    assert rows(Results(tmp_path, baseline="b"), "Across")["a"][1:] == ["0.50x", "0.00 [0.00, 0.00]"]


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


def test_a_new_name_is_offered_only_where_it_would_help(tmp_path):
    write(tmp_path, {("a", "X"): [1]})
    with pytest.raises(ValueError, match="new name"):
        Folder(tmp_path).check({("a", "X"): dict(steps=100, eval_episodes=2, algo="sac")})
    with pytest.raises(ValueError, match=r"200\. Use a new folder\.$"):
        Folder(tmp_path).check({("a", "X"): dict(steps=200, eval_episodes=2)})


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
    assert set(names) <= {text.get_text() for text in plots._figure(results, "steps").findobj(Text)}
    for axis in ("steps", "seconds"):
        assert (tmp_path / f"curves_{axis}.png").read_bytes().startswith(b"\x89PNG")
        assert (tmp_path / f"curves_{axis}.pdf").read_bytes().startswith(b"%PDF")


def test_a_curve_spans_only_what_every_seed_covers(tmp_path):
    grid, returns = plots.mean_curve(write(tmp_path, {("a", "X"): [4, 8]}).runs("a", "X"), "seconds")
    assert (grid[0], grid[-1]) == (1, 2)
    np.testing.assert_allclose(returns[:, -1], [4, 4])


def test_a_study_without_a_finished_run_has_a_report(tmp_path, capsys):
    write(tmp_path, {("a", "X"): [None, ...]})
    assert main(["report", str(tmp_path)]) == 0
    assert "No run has finished" in capsys.readouterr().out
    with (tmp_path / "runs.csv").open() as file:
        assert [row["status"] for row in csv.DictReader(file)] == ["failed", "pending"]


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("study.json", json.dumps(dict(format="sb3-gauss comparison", version=3)), "Upgrade sb3-gauss"),
        ("study.json", "[]", "not of the format"),
        ("study.json", "{", "damaged"),
        ("runs/*.json", "{", "Delete it"),
    ],
)
def test_a_newer_or_damaged_folder_is_explained(tmp_path, capsys, pattern, content, message):
    write(tmp_path, {("a", "X"): [1]})
    next(tmp_path.glob(pattern)).write_text(content)
    assert main(["report", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
