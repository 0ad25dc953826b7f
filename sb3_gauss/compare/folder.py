"""The comparison folder: ``study.json`` lists the planned runs, ``runs/`` holds results, ``models/`` the rest."""

import hashlib
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sb3_gauss.checks import check_choice
from sb3_gauss.compare.defaults import changed_defaults, in_effect
from sb3_gauss.compare.setup import EVALUATION_KEYS, Setup
from sb3_gauss.storage.records import check_version, read_versioned, write_json
from sb3_gauss.zoo.fingerprint import differences, without

FORMAT = "sb3-gauss comparison"
VERSION = 3
TRAINED = "trained.json"  # written to a run's folder once its model is saved; holds the training results

Key = tuple[str, str, int]  # arm, environment, seed
Record = dict[str, Any]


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


def fell_below_zero(run: Record) -> bool:
    """Tell whether a finished run had a linear schedule that ended below 0, as was possible before format 3."""
    settings = map(str, run["config"].get("hyperparams", {}).values())
    linear = any(value.startswith("lin_") or "SimpleLinearSchedule" in value for value in settings)
    return linear and run["version"] < 3 and run["steps"] > run["config"]["steps"]


def _changed_code(run: Record, setup: Setup) -> str:
    """Describe why ``setup`` would not train as a finished run of its arm did, or return an empty string."""
    changes = changed_defaults(run.get("defaults"), in_effect(setup.defaults, run["config"].get("hyperparams", {})))
    if changes:
        return f"its defaults may have changed ({changes})"
    if run["env"] == setup.env and run["config"] != setup.config:  # ``check`` has compared all that was recorded
        return "a function in its config was recorded without a hash of its text"
    return "its linear schedule ended below 0" if fell_below_zero(run) else ""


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

    def trained(self, key: Key, setup: Setup) -> Path | None:
        """Return the files of a failed run, if they hold a model that was trained under the settings of ``setup``."""
        run = self.records[key]
        if not run.get("model_kept") or not (self.models(key) / TRAINED).exists():
            return None
        if changed_defaults(run["defaults"], in_effect(setup.defaults, setup.hyperparams)):
            return None
        same = without(run["config"], EVALUATION_KEYS) == without(setup.config, EVALUATION_KEYS)
        return self.models(key) if same else None

    def mixed_defaults(self, arm: str, env: str) -> dict[int, str]:
        """Return, by seed, how the defaults of finished runs differ from the first one's. A copied record may."""
        keys = [(arm, env, seed) for seed in self.seeds[arm].get(env, [])]
        runs = [self.records[key] for key in keys if self.is_done(key)]
        changes = {run["seed"]: changed_defaults(runs[0].get("defaults"), run.get("defaults")) for run in runs}
        return {seed: change for seed, change in changes.items() if change}

    def check_same_code(self, setup: Setup) -> None:
        """Refuse to add to an arm whose finished runs, on any environment, were trained otherwise than a new one is."""
        for env, seeds in self.seeds[setup.arm].items():
            for key in filter(self.is_done, ((setup.arm, env, seed) for seed in seeds)):
                reason = _changed_code(self.records[key], setup)
                if reason:
                    raise ValueError(
                        f"Arm {setup.arm!r} can take no more runs, because they could not be pooled with "
                        f"{self._file(key)}: {reason}. Give the arm a new name, or remove its files from runs/."
                    )

    def check(self, configs: dict[tuple[str, str], dict[str, Any]]) -> None:
        """Refuse configs, by arm and environment, that cannot be compared with the finished runs."""
        finished: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for key in filter(self.is_done, self.records):
            finished.setdefault(key[:2], []).append(self.records[key]["config"])
        by_env = {env: olds[0] for (_, env), olds in finished.items()}
        for (arm, env), config in configs.items():
            if env not in by_env:
                continue
            # Even a new arm must have the same number of steps and the same evaluation as the others.
            shared = ("steps", *EVALUATION_KEYS)
            fair = without(config, shared) | {name: value for name, value in by_env[env].items() if name in shared}
            if changes := differences(*((old, config) for old in finished.get((arm, env), [fair]))):
                if config == fair:
                    cure = "Undo the change, give the arm a new name, leave it out with --arms, or use a new folder."
                else:
                    cure = "Use a new folder."
                raise ValueError(f"Arm {arm!r} on {env} differs from the runs in {self.path}: {changes}. {cure}")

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

    def save_run(self, key: Key, result: dict[str, Any], files: dict[str, bytes], *, add: bool = False) -> None:
        """Store a run's files and then its record, so that an interrupted save leaves no record without its files.

        :param add: keep the files of the earlier attempt, whose model this one scored
        """
        models = self.models(key)
        if not add:
            shutil.rmtree(models, ignore_errors=True)
        write_files(models, files)
        kept = result["status"] == "failed" and (models / TRAINED).exists()
        self.records[key] = self._pending(key) | result | ({"model_kept": True} if kept else {})
        write_json(self._file(key), self.records[key])

    def models(self, key: Key) -> Path:
        """Return a run's own Zoo log folder."""
        return self.path / "models" / run_name(key)

    def _file(self, key: Key) -> Path:
        return self.path / "runs" / f"{run_name(key)}.json"

    def _read(self, key: Key) -> Record:
        if not self._file(key).exists():
            return self._pending(key)
        try:
            record = _upgrade(json.loads(self._file(key).read_bytes()))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ValueError(f"{self._file(key)} is damaged. Delete it, and compare will do that run again.") from None
        check_version(self._file(key), record["version"], VERSION)
        return record

    @staticmethod
    def _pending(key: Key) -> Record:
        return {"arm": key[0], "env": key[1], "seed": key[2], "version": VERSION, "status": "pending"}
