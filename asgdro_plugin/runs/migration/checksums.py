"""Commit 169a909 had no fingerprint, but a checksum of labels and groups as split, and of a table's cells.

Commit 6ca5fe2 stored both, so that the runs of the two could share a table.
"""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asgdro_plugin.config.run_config import CUSTOM, GROUPING, READING
from asgdro_plugin.config.run_key import RunKey
from asgdro_plugin.data.fingerprint import Fingerprint, hash_of
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.errors import UserError
from asgdro_plugin.grouping import grouped
from asgdro_plugin.runs.plan import Plan

if TYPE_CHECKING:
    from asgdro_plugin.runs.manifest import Manifest

Runs = Mapping[Path, "Manifest"]
_SPLITTING = ("test_envs", "holdout_fraction", "uda_holdout_fraction", "fold", *GROUPING)


@dataclass(frozen=True)
class Checksum:
    value: str
    """Empty where none was stored."""
    place: str
    """The data set's name, or the path that the data had."""
    reading: str
    splitting: str
    """All that the value depends on, beside the data."""

    @classmethod
    def of(
        cls,
        value: str,
        args: Mapping[str, Any],
        hparams: Mapping[str, Any],
        began_at: str | None,
        *,
        is_drawn: bool,
    ) -> "Checksum":
        trial = args["trial_seed"] if is_drawn else None
        splitting = [*map(args.get, _SPLITTING), trial, hparams.get("score_training_data")]
        return cls(value, began_at or args["dataset"], repr([*map(args.get, READING)]), repr(splitting))

    def __call__(self, plan: Plan, data: GroupedData) -> bool:
        return self.value in ("", _value_of(plan, data)) and self._may_have_moved(plan, data)

    def _may_have_moved(self, plan: Plan, data: GroupedData) -> bool:
        """The value cannot tell a copy from other pictures under the same labels."""
        there, here = Path(self.place), Path(plan.dataset.name)
        if there == here or not plan.dataset.is_custom:
            return True
        if there.exists():
            try:
                former = Plan.of(replace(plan.config, flags=replace(plan.config.flags, dataset=self.place)))
                former = replace(former, schema=plan.schema)
                former_data = former.load()
                if _value_of(former, former_data) == self.value:
                    return former.fingerprint(former_data).short == plan.fingerprint(data).short
            except UserError:
                pass
        return plan.dataset.is_table or there.name == here.name


def _value_of(plan: Plan, data: GroupedData) -> str:
    cells = ""
    if plan.dataset.is_table:
        source: Any = data.listing.source
        folder = f"{Path(plan.dataset.name).parent}{os.sep}"
        inputs = getattr(source, "paths", None) or getattr(source, "texts", ())
        written = "\0".join(str(example).removeprefix(folder) for example in inputs)
        cells = hashlib.sha256(written.encode(errors="replace")).hexdigest()
    splits = [data.train, *data.evaluation.values()]
    numbers = [split.targets.numpy().tobytes() + split.groups.numpy().tobytes() for split in splits]
    digest = hash_of([f"{data.task.class_names!r}{cells}".encode(), *numbers])
    return f"{len(data.train)} training examples, hash {digest[:12]}"


def identify_data(runs: Runs, keys_in: Callable[[Path], Mapping[str, RunKey]]) -> dict[Path, Fingerprint]:
    """For runs that have only a checksum, the fingerprint that a report should take them to have.

    It is that of other runs where they are known to share their data, and a made-up one where they may not.

    Args:
        runs: By folder.
        keys_in: The keys that a sweep's folder stores. A launch lists a run only after checking its data.
    """
    unknown = {path: run for path, run in runs.items() if run.data_check and not run.data.examples}
    if not unknown:
        return {}
    versions = grouped(
        (path for path in runs if runs[path].data.examples), lambda path: runs[path].data.short
    )
    known = [{path: runs[path] for path in paths} for paths in versions.values()]
    found: dict[Path, Fingerprint] = {}
    for paths in grouped(unknown, lambda path: _source(runs[path])).values():
        parts = _uncontradicted({path: runs[path] for path in paths})
        for part in parts:
            fitting = [others for others in known if _may_share_data(part, others, keys_in)]
            if len(fitting) > 1:  # Each version of the data has its own names for a sweep's jobs.
                fitting = [others for others in fitting if _stems(part) & _stems(others)]
            first = next(iter(part.values()))
            has_rivals = len(parts) > 1 or any(_source(first) in map(_source, v.values()) for v in known)
            if len(fitting) == 1:
                found |= {path: _borrowed(run, fitting[0]) for path, run in part.items()}
            elif has_rivals:
                found |= dict.fromkeys(part, Fingerprint(f"checksum {_source(first)} {_values(part)}"))
    return found


def _source(run: "Manifest") -> tuple[str, str]:
    if isinstance(run.data_check, Checksum):
        return run.data_check.place, run.data_check.reading
    return run.config.flags.dataset, repr([*map(run.config.args.get, READING)])


def _values(runs: Runs) -> list[tuple[str, str]]:
    checks = (run.data_check for run in runs.values() if isinstance(run.data_check, Checksum))
    return sorted({(check.splitting, check.value) for check in checks if check.value})


def _is_contradictory(runs: Runs) -> bool:
    return len(_values(runs)) > len(dict(_values(runs)))


def _uncontradicted(runs: Runs) -> list[Runs]:
    """The runs in as few parts as will do, by their data folders and then by their checksums."""
    parts = [runs]
    for sign in (
        lambda path: runs[path].config.flags.data_dir,
        lambda path: repr(_values({path: runs[path]})),
    ):
        parts = [
            {path: runs[path] for path in paths}
            for part in parts
            for paths in (grouped(part, sign).values() if _is_contradictory(part) else [list(part)])
        ]
    return parts


def _may_share_data(part: Runs, others: Runs, keys_in: Callable[[Path], Mapping[str, RunKey]]) -> bool:
    first, other = next(iter(part.values())), next(iter(others.values()))
    listed = {keys_in(path.parent)[path.name].data for path in part if path.name in keys_in(path.parent)}
    if other.data.short in listed:
        return True
    if _source(first) not in map(_source, others.values()) or _is_contradictory({**part, **others}):
        return False
    if any(run.data_check for run in others.values()):
        return True
    # A later run has no checksum. A named data set is trusted, unless a launch has found otherwise.
    was_launched = any(keys_in(path.parent) for path in part)
    return first.config.dataset != CUSTOM and ("" in listed or not was_launched)


def _stems(runs: Runs) -> set[str]:
    return {str(path).rpartition("_draw")[0] for path in runs} - {""}


def _borrowed(run: "Manifest", others: Runs) -> Fingerprint:
    """With the order of a run that was split alike, if there is one."""
    for other in others.values():
        if other.data_check == run.data_check:
            return other.data
    return next(iter(others.values())).data._replace(order="")
