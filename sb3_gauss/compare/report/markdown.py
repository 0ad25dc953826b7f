"""The whole report as Markdown."""

import re

from tabulate import tabulate

from sb3_gauss.compare.report.section import Section


def document(content: list[Section], figures: dict[str, str]) -> str:
    """Return the sections, followed by the ``figures``, which are titles by file name."""
    blocks = ["# Comparison"]
    for section in content:
        blocks.append(f"## {escape(section.title)}")
        if section.rows:
            header, *rows = ([escape(cell) for cell in row] for row in [section.header, *section.rows])
            blocks.append(tabulate(rows, header, "github", disable_numparse=True))  # an arm may be named 0.10
        blocks += map(escape, section.notes + section.details)
    for name, title in figures.items():
        blocks += [f"## {escape(title)}", f"![{name}]({name}.png)"]
    return "\n\n".join(blocks) + "\n"


def escape(text: str) -> str:
    """Escape what Markdown would act on. Brackets alone, and an underscore inside a word, are already text."""
    text = re.sub(r"[\\`*|<>&~$#]|(?<=\])[(:]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+] ))", r"\1\\", text)  # the start of a list item
