"""Whether a folder holds the run that is asked for, or another that must be left alone."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from asgdro_plugin.config.resolve import continued
from asgdro_plugin.config.run_config import GROUPING, READING, canonical
from asgdro_plugin.data.fingerprint import Fingerprint
from asgdro_plugin.data.grouped import GroupedData, Task
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.checkpoints import load_checkpoint
from asgdro_plugin.runs.folder import LAST, REMEDY, RunFolder
from asgdro_plugin.runs.manifest import Manifest, read_manifest
from asgdro_plugin.runs.plan import Plan

log = logging.getLogger(__name__)
CHANGES_SHOWN = 4


def begun_in(folder: RunFolder) -> Manifest | None:
    """The run whose work the folder holds. One that failed before it saved anything may be replaced."""
    stored = read_manifest(folder)
    if stored is None:
        folder.check_is_no_run()
    return stored if folder.work() else None


def with_stored_defaults(plan: Plan, folder: RunFolder) -> Plan:
    """Check what was asked against the folder's run, and take what that stored for all else."""
    stored = begun_in(folder)
    if stored is None:
        return plan
    todays, kept = plan.config, continued(plan.config, plan.comparable(stored.config))
    plan = replace(plan, config=kept)
    _refuse(folder, _changed_settings(stored, plan, stored.processes))
    if changed := [n for n, v in kept.counted.items() if canonical(v) != canonical(todays.counted[n])]:
        log.warning("The run keeps the defaults that it began with for: %s.", ", ".join(sorted(changed)))
    return plan


def loaded_as_begun(plan: Plan, folder: RunFolder) -> tuple[Plan, GroupedData]:
    """The data, read by the schema of the folder's run, unless the flags or the data no longer suit that."""
    stored = begun_in(folder)
    if stored and plan.dataset.is_custom and folder.last_checkpoint.exists():
        names = {*READING, *GROUPING} - {"layout"}
        if all(getattr(stored.config.flags, name) == getattr(plan.config.flags, name) for name in names):
            with suppress(UserError):  # A fresh reading says what has changed.
                task = Task(**load_checkpoint(folder.last_checkpoint)["task"])
                begun = replace(plan, schema=Schema.of(task))
                return begun, begun.load()
    return plan, plan.load()


def check_holds(folder: RunFolder, present: Manifest, plan: Plan, data: GroupedData) -> None:
    """Refuse a folder that holds the work of any run but ``present``. It writes nothing."""
    stored = begun_in(folder)
    if stored is None:
        return
    # A finished run's results stand, in whatever order the examples now come.
    change = data_change(stored, present.data, plan, data, in_order=not folder.is_finished)
    _refuse(folder, [*filter(None, [change]), *_changed_settings(stored, plan, present.processes)])
    if not folder.can_resume:
        raise UserError(f"{folder.path} holds a run without its {LAST}, so it cannot resume. {REMEDY}")


def data_change(
    stored: Manifest, present: Fingerprint, plan: Plan, data: GroupedData, *, in_order: bool
) -> str | None:
    """How the data, which ``plan`` loaded and whose fingerprint is ``present``, differs from the run's."""
    changed = "its inputs, labels or splits have changed"
    if not stored.data.examples:
        return None if stored.data_check is None or stored.data_check(plan, data) else changed
    if stored.data.examples != present.examples:
        return f"{changed} ({stored.data.examples} there, and {present.examples} here)"
    if stored.data.groups != present.groups:
        return "its groups have changed"
    if in_order and stored.data.order != present.order:
        return "the same examples come in another order. Restore that, or delete this unfinished run"
    return None


def _changed_settings(stored: Manifest, plan: Plan, processes: int) -> list[str]:
    there = plan.comparable(stored.config).identity() | {"processes": stored.processes}
    here = plan.config.identity() | {"processes": processes}
    # Flags and what was asked come first, since they explain the differences that follow from them.
    unasked = {
        f"hparams.{name}" for name in plan.config.hparams.keys() - {*stored.config.asked, *plan.config.asked}
    }
    return [
        f"{name} is {_shown(there.get(name))} there and {_shown(here[name])} here"
        for name in sorted(here, key=lambda name: (name in unasked, name.startswith("hparams."), name))
        if canonical(there.get(name)) != canonical(here[name])
    ]


def _refuse(folder: RunFolder, changes: list[str]) -> None:
    if changes:
        more = f"; and {len(changes) - CHANGES_SHOWN} more" if len(changes) > CHANGES_SHOWN else ""
        listed = "; ".join(changes[:CHANGES_SHOWN])
        raise UserError(f"{folder.path} holds a different run: {listed}{more}. {REMEDY}")


def _shown(value: Any) -> str:
    text = "unset" if value is None else json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
