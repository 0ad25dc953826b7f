"""MkDocs hooks that make README.md the home page of the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

_LINK_INTO_DOCS = re.compile(r'(\]\(|(?:src|href)=")docs/')


def on_files(files, config):
    """Add the README as ``index.md``. That page is inside ``docs/``, so its links lose that prefix."""
    readme = Path(config.config_file_path).with_name("README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=_LINK_INTO_DOCS.sub(r"\1", readme)))
    return files
