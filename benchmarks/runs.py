"""Keep the runs of a small benchmark in one JSON file, so that they can be made a few at a time."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from sb3_gauss.compare.machine import machine


def store(path: Path, run: dict[str, Any], result: dict[str, Any]) -> None:
    """Print a run's result, and store it in the place of an earlier one of the same run."""
    print(run | result, flush=True)
    with FileLock(path.with_suffix(".lock")):
        earlier = json.loads(path.read_text())["runs"] if path.exists() else []
        kept = [each for each in earlier if any(each[name] != value for name, value in run.items())]
        path.write_text(json.dumps(machine() | {"runs": [*kept, run | result]}) + "\n")
    path.with_suffix(".lock").unlink(missing_ok=True)
