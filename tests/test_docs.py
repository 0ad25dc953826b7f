"""Every Python block of the README and the manual runs, every link leads somewhere, and the reference is complete."""

import importlib
import inspect
import re
import sys
import types
from pathlib import Path

import pytest
from stable_baselines3.common.base_class import BaseAlgorithm

import sb3_gauss
from tests.test_architecture import PUBLIC

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(page for page in (ROOT / "docs").glob("*.md") if page.stem != "index")]
MAX_STEPS = 200
MAX_ROLLOUT = 64
FENCE = re.compile(
    r"(?P<skip>^ *<!-- not run: [^\n]+ -->\n+)?^(?P<indent> *)```(?P<language>[^\n]*)\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


def python_blocks(text):
    """Return the code to run. Each block is padded with empty lines, so that a traceback points into the page."""
    return [
        "\n" * text.count("\n", 0, block.start("code")) + re.sub(f"(?m)^{block['indent']}", "", block["code"])
        for block in FENCE.finditer(text)
        if block["language"].strip() == "python" and not block["skip"]
    ]


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)$", FENCE.sub("", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", prose):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
                broken.append(link)
    return broken


def name(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def short_training(monkeypatch):
    """Every ``learn()`` takes its step count from ``_setup_learn``, so a page may show a realistic one."""
    setup_learn = BaseAlgorithm._setup_learn

    def capped(self, total_timesteps, *args, **kwargs):
        if getattr(self, "rollout_buffer", None) is not None and self.n_steps > MAX_ROLLOUT:
            self.n_steps = self.rollout_buffer.buffer_size = MAX_ROLLOUT  # learn() always finishes a rollout
            if hasattr(self.rollout_buffer, "hidden_state_shape"):
                self.rollout_buffer.hidden_state_shape = (MAX_ROLLOUT, *self.rollout_buffer.hidden_state_shape[1:])
        if hasattr(self, "learning_starts"):
            self.learning_starts = min(self.learning_starts, MAX_STEPS - 40)
        return setup_learn(self, min(total_timesteps, MAX_STEPS), *args, **kwargs)

    monkeypatch.setattr(BaseAlgorithm, "_setup_learn", capped)
    monkeypatch.setattr("sb3_gauss.accelerate.trainer._UPDATES_TO_REPAY", float("inf"))  # the short run would not


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page.read_text())], ids=name)
def test_examples_run(page, short_training, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")  # a real module, so that the classes of a page can be pickled
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for code in python_blocks(page.read_text()):
        exec(compile(code, str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_resolve(page):
    assert broken_links(page) == []


def test_blocks_and_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `title`\n[a](#a-title) [b](page.md#gone) ![c](gone.png) [d](https://example.org)\n"
        "<!-- not run: slow -->\n```python\nskipped\n```\n```sh\nls\n```\n- item\n  ```python\n  f[0](x)\n  ```\n"
    )
    assert python_blocks(page.read_text()) == ["\n" * 11 + "f[0](x)\n"]
    assert broken_links(page) == ["page.md#gone", "gone.png"]


@pytest.mark.parametrize("module", PUBLIC)
def test_the_api_reference_lists_every_public_name(module):
    listed = re.findall(r"(?m)^::: (\S+)$", (ROOT / "docs/api.md").read_text())
    assert {f"{module}.{name}" for name in importlib.import_module(module).__all__} <= set(listed)


def test_the_api_reference_shows_the_real_signatures_of_the_algorithms():
    griffe = pytest.importorskip("griffe")
    extensions = griffe.load_extensions(str(ROOT / "tools/griffe_extension.py"))
    package = griffe.load("sb3_gauss", search_paths=[ROOT], extensions=extensions)
    for algorithm in (getattr(sb3_gauss, name) for name in sb3_gauss.__all__):
        if inspect.isclass(algorithm) and issubclass(algorithm, BaseAlgorithm):
            shown = list(package[algorithm.__name__].parameters)[1:]  # without self
            real = inspect.signature(algorithm).parameters.values()
            assert [(p.name, p.kind.name.upper()) for p in shown] == [(p.name, p.kind.name) for p in real]
            assert not [p.name for p in shown if str(p.default).startswith("_")]
