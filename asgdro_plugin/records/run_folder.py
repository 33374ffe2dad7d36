"""One run's folder. DomainBed's runs have the same ``results.jsonl`` and ``done``."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from asgdro_plugin.errors import UserError
from asgdro_plugin.records.files import write_text
from asgdro_plugin.records.versions import check_format, stamp

log = logging.getLogger(__name__)
Record = dict[str, Any]

MANIFEST, RESULTS, DONE = "run.json", "results.jsonl", "done"
LAST, SELECTED, LOG, LOCK = "last.pt", "selected.pt", "train.log", ".lock"
PREDICTIONS = "predictions.pt"
HOST_LOG, HOST_MODEL = "out.txt", "model.pkl"
REMEDY = "Nothing was changed. Choose another --output_dir."


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def last_checkpoint(self) -> Path:
        return self.path / LAST

    @property
    def selected_checkpoint(self) -> Path:
        return self.path / SELECTED

    @property
    def predictions(self) -> Path:
        """The selected model's, kept even where models are not."""
        return self.path / PREDICTIONS

    @property
    def log(self) -> Path:
        return self.path / LOG

    def step_checkpoint(self, step: int) -> Path:
        return self.path / f"step{step}.pt"

    @property
    def is_done(self) -> bool:
        return (self.path / DONE).is_file()

    def mark_done(self) -> None:
        write_text(self.path / DONE, "done")

    def _work(self) -> list[str]:
        """The names of any results and models in the folder."""
        names = [RESULTS, DONE, LAST, SELECTED, PREDICTIONS, HOST_MODEL]
        return [name for name in names if (self.path / name).exists()] + [
            p.name for p in self.path.glob("step*.pt")
        ]

    def check_is_no_run(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file, not a folder. {REMEDY}")
        if taken := self._work():
            raise UserError(f"{self.path} holds {', '.join(taken[:4])} from a different run. {REMEDY}")

    def check_holds(self, identity: Mapping[str, Any]) -> None:
        """Refuse a folder that holds the work of any run but this one. Writes nothing."""
        if not (self.path / MANIFEST).exists():
            self.check_is_no_run()
            return
        stored = self.identity()
        if not self._work():  # It failed before its first evaluation, so a corrected run may take over.
            return
        changes = [
            f"{key} is {_shown(stored, key)} there and {_shown(identity, key)} here"
            for key in sorted({*identity, *(key for key in stored if key.startswith("hparams."))})
            if stored.get(key) != identity.get(key)
        ]
        if changes:
            more = f"; and {len(changes) - 4} more" if len(changes) > 4 else ""
            raise UserError(f"{self.path} holds a different run: {'; '.join(changes[:4])}{more}. {REMEDY}")
        if not (self.is_done or self.last_checkpoint.exists()):
            raise UserError(
                f"{self.path} holds an unfinished run without its {LAST}, so it cannot resume. {REMEDY}"
            )

    def identity(self) -> dict[str, Any]:
        """The settings that decide the run's results."""
        path = self.path / MANIFEST
        try:
            manifest = json.loads(path.read_bytes())
            identity = dict(manifest["identity"])
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{path} is damaged, or is not ours. Choose another folder.") from None
        check_format(manifest, path)
        return identity

    @contextmanager
    def claimed_for(self, identity: Mapping[str, Any]) -> Iterator[None]:
        """Hold the folder for this run alone. The lock ends with the process, however that ends."""
        self.check_holds(identity)
        lock = FileLock(self.path / LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another process is training in {self.path}. Wait for it, or stop it.") from None
        except OSError as error:
            raise UserError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another --output_dir."
            ) from None
        try:
            self.check_holds(identity)
            if not self._work():
                manifest = {"identity": identity, **stamp()}
                write_text(self.path / MANIFEST, json.dumps(manifest, indent=2, sort_keys=True) + "\n")
            yield
        finally:
            lock.release()

    def write_records(self, records: Sequence[Record]) -> None:
        lines = [json.dumps(record, sort_keys=True, allow_nan=False) + "\n" for record in records]
        write_text(self.path / RESULTS, "".join(lines))

    def read_records(self) -> list[Record]:
        """The readable records. A damaged line is named in a warning and passed over."""
        path = self.path / RESULTS
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            return []
        records = []
        for number, line in enumerate(
            content.decode(json.detect_encoding(content), "replace").split("\n"), 1
        ):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            if isinstance(record, dict) and "step" in record and isinstance(record.get("args"), dict):
                check_format(record, path)
                records.append(record)
            else:
                log.warning("Line %d of %s is cut off or is not a record, and is left out.", number, path)
        return records


def _shown(identity: Mapping[str, Any], key: str) -> str:
    text = "unset" if identity.get(key) is None else json.dumps(identity[key])
    return text if len(text) <= 60 else f"{text[:57]}..."


def find_runs(root: Path) -> list[RunFolder]:
    """Every run at or below ``root``, ours or DomainBed's, finished or not."""
    if not root.is_dir():
        raise UserError(f"There is no folder {root}. Give the --output_dir of a run or a sweep.")
    runs, seen = [], set()
    for parent, children, names in os.walk(root, followlinks=True):
        status = Path(parent).stat()
        if (status.st_dev, status.st_ino) in seen:  # A link must not count a run twice.
            children.clear()
            continue
        seen.add((status.st_dev, status.st_ino))
        children[:] = sorted(child for child in children if not child.startswith("."))
        if RESULTS in names or MANIFEST in names or {HOST_LOG, "err.txt"} <= set(names):
            runs.append(RunFolder(Path(parent)))
    return runs
