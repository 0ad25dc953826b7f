"""The comparison folder: ``study.json`` lists the planned runs, ``runs/`` holds results, ``models/`` the rest."""

import hashlib
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sb3_gauss.checks import check_choice
from sb3_gauss.storage.records import check_version, read_versioned, write_json

FORMAT = "sb3-gauss comparison"
VERSION = 3
TRAINED = "trained.json"  # written to a run's folder once its model is saved; holds the training results

Key = tuple[str, str, int]  # arm, environment, seed
Record = dict[str, Any]  # a file in runs/, whose keys docs/internals.md lists
SUCCESS = "is_success"  # the key of info that every run records


def file_name(*names: str) -> str:
    """Return a file name that is safe on any system. A hash distinguishes names that are equal after cleaning."""
    words = [re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:40] or "x" for text in names]
    return "_".join([*words, hashlib.sha256(json.dumps(names).encode()).hexdigest()[:8]])


def run_name(key: Key) -> str:
    """Return the name of a run's record and of its folder."""
    return f"{file_name(*key[:2])}_seed{key[2]}"


def read_files(folder: Path) -> dict[str, bytes]:
    """Return the content of every file under ``folder``, by its relative path."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    """Write ``files``, which are given by their relative paths, under ``folder``."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _upgrade(record: Record) -> Record:
    """Return a run's record with the keys of the current format. Formats 1 and 2 have no ``version``."""
    defaults = record.get("defaults")
    if defaults is not None:  # format 2 lists the shipped entry there too
        defaults = {owner: values for owner, values in defaults.items() if not owner.endswith(".yml")}
    return {"version": 2} | record | {"status": record["status"], "defaults": defaults}


class Folder:
    """The runs planned in a folder, and the record of each. Every file is replaced atomically."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.baseline: str | None = None
        self.seeds: dict[str, dict[str, list[int]]] = {}  # by arm, then by environment
        self.metrics: list[str] = []
        if (path / "study.json").exists():
            study = read_versioned(path / "study.json", FORMAT, VERSION)
            self.baseline, self.seeds = study["baseline"], study["seeds"]
            self.metrics = study.get("metrics", [])
        elif path.is_file() or (path / "runs").exists() or (path / "models").exists():
            raise ValueError(f"{path} is in use, and has no study.json. Use a new folder.")
        self.records = {key: self._read(key) for key in self.planned()}

    def planned(self) -> list[Key]:
        """Return every run that any command has planned in this folder."""
        return [(arm, env, seed) for arm, envs in self.seeds.items() for env, seeds in envs.items() for seed in seeds]

    def is_done(self, key: Key) -> bool:
        """Tell whether a run has a score."""
        return key in self.records and self.records[key]["status"] == "done"

    def finished(self, arm: str, env: str) -> list[Record]:
        """Return the runs of an arm on an environment that have a score."""
        keys = [(arm, env, seed) for seed in self.seeds[arm].get(env, [])]
        return [self.records[key] for key in keys if self.is_done(key)]

    def kept_model(self, key: Key) -> bool:
        """Tell whether a run has failed after its model was saved, and its files are still there."""
        return self.records[key].get("model_kept", False) and (self.models(key) / TRAINED).exists()

    def add(self, keys: Sequence[Key], baseline: str | None) -> None:
        """Add runs to the plan, without saving it. A run with a record copied from another folder is not repeated."""
        for key in keys:
            if key not in self.records:
                self.seeds.setdefault(key[0], {}).setdefault(key[1], []).append(key[2])
                self.records[key] = self._read(key)
        self.baseline = baseline or self.baseline or keys[0][0]
        check_choice("baseline", self.baseline, self.seeds)

    def save_plan(self) -> None:
        """Write ``study.json``, so that the report also counts runs that have not finished."""
        study = {"format": FORMAT, "version": VERSION, "baseline": self.baseline, "seeds": self.seeds}
        write_json(self.path / "study.json", study | {"metrics": self.metrics})
        (self.path / "models").mkdir(exist_ok=True)
        (self.path / "models" / ".gitignore").write_text("*\n")

    def save_run(self, key: Key, result: Record, files: dict[str, bytes], *, add: bool = False) -> None:
        """Store a run's files and then its record, so that an interrupted save leaves no record without its files.

        :param add: keep the files of the earlier attempt, whose model this one scored
        """
        models = self.models(key)
        if not add:
            shutil.rmtree(models, ignore_errors=True)
        write_files(models, files)
        kept = result["status"] == "failed" and (models / TRAINED).exists()
        self.records[key] = self._pending(key) | result | ({"model_kept": True} if kept else {})
        write_json(self.record_file(key), self.records[key])

    def models(self, key: Key) -> Path:
        """Return a run's own Zoo log folder."""
        return self.path / "models" / run_name(key)

    def record_file(self, key: Key) -> Path:
        """Return the file of a run's record."""
        return self.path / "runs" / f"{run_name(key)}.json"

    def _read(self, key: Key) -> Record:
        file = self.record_file(key)
        if not file.exists():
            return self._pending(key)
        try:
            record = _upgrade(json.loads(file.read_bytes()))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ValueError(f"{file} is damaged. Delete it, and compare will do that run again.") from None
        check_version(file, record["version"], VERSION)
        return record

    @staticmethod
    def _pending(key: Key) -> Record:
        arm, env, seed = key
        return {"arm": arm, "env": env, "seed": seed, "version": VERSION, "status": "pending", "defaults": None}
