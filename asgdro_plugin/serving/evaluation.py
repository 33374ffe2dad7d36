"""Scoring a trained model on labelled data."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from asgdro_plugin.data.census import near_twins, some_of
from asgdro_plugin.data.examples import Examples
from asgdro_plugin.data.fixed_splits import SPLITS
from asgdro_plugin.data.grouped import Split
from asgdro_plugin.data.names import SPLIT_OF, TEST, TRAIN, in_order
from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.own.folders import opened, rows_of
from asgdro_plugin.data.own.in_memory import tables_of
from asgdro_plugin.data.own.labelled import Labelled, read_labelled
from asgdro_plugin.data.own.tables import Table, TableLimits, read_table
from asgdro_plugin.data.own.unlabelled import feature_names, role_names, usual_names
from asgdro_plugin.data.spec import DataRequest, is_path
from asgdro_plugin.errors import UserError, match_name
from asgdro_plugin.records.run_folder import RunFolder
from asgdro_plugin.serving.scores import Evaluation
from asgdro_plugin.serving.settings import Scoring
from asgdro_plugin.training.identity import Origin
from asgdro_plugin.training.trained_model import Place, TrainedModel

log = logging.getLogger(__name__)


def evaluate(model: TrainedModel, data: Any, settings: Scoring) -> Evaluation:
    """``data`` is a path, the name of the run's data set, a DataFrame or a ``Dataset``."""
    task, trained_on = model.method.task, model.args["dataset"]
    if task.is_regression:
        raise UserError("This run predicts a number, so it has no accuracy. `asgdro report` has its scores.")
    if isinstance(data, str) and not is_path(trained_on) and data.lower() == trained_on.lower():
        return _on_its_data_set(model, settings)
    columns = Columns(**{n: v for n, v in asdict(settings).items() if n in Columns.__dataclass_fields__})
    columns = replace(columns, layout=columns.layout or model.args.get("layout"))
    is_in_memory = not isinstance(data, str | os.PathLike)
    tables = tables_of(data, TableLimits.of(model.run.hparams).max_rows) if is_in_memory else None
    table = tables() if tables else _table_at(data, model, columns, settings.groupby or ())
    options: dict[str, Any] = {"groupby": settings.groupby, "allows_unknown": settings.allow_unknown_classes}
    found = read_labelled(table, model.input_kind, task, model.args, columns=columns, **options)
    rows = _rows_in_split(found, table, _runs_splits(model, table, tables, len(found.labels)), settings.split)
    labelled = [row for row in rows if found.labels[row] is not None]
    if not labelled:
        raise UserError(
            f"{table.path} has no labelled example to score. For answers alone, use `asgdro predict`."
        )
    if len(labelled) < len(rows):
        log.warning("%s example(s) have no label, and are left out.", f"{len(rows) - len(labelled):,}")
    answers = model.probabilities([found.examples[row] for row in labelled])
    hits = [answer.argmax() == found.labels[row] for answer, row in zip(answers, labelled, strict=True)]
    return _tallied([found.groups[row] for row in labelled], hits, model, found.is_grouped_as_trained)


def _table_at(data: Place, model: TrainedModel, columns: Columns, groupby: Sequence[str]) -> Table:
    limits = TableLimits.of(model.run.hparams)
    if not (path := Path(data).expanduser()).exists():
        raise UserError(
            f"There is no table or folder at {data}. Only the run's own data set may go by its name."
        )
    parts = (*usual_names(model.args, model.input_kind.column), *usual_names(model.args, "split"))
    titles = (*groupby, *role_names(model.args), *parts, *feature_names(model.method.task))
    if path.is_file():
        return read_table(path, [*columns.landmarks, *titles], limits)
    found = opened(path.resolve(), DataRequest(model.run.hparams, groupby=titles, columns=columns))
    return found if isinstance(found, Table) else rows_of(found)


def _runs_splits(
    model: TrainedModel, table: Table, tables: Callable[[], Table] | None, size: int
) -> Mapping[str, Split]:
    """As the run made them, if this is the data that it was trained on. Otherwise there are none."""
    known, trained_on = Origin.of(RunFolder(model.run.file.parent)).data.examples, model.args["dataset"]
    may_be_same = known.startswith(f"{size} ") if known else Path(trained_on) == table.path.resolve()
    if may_be_same and is_path(trained_on):
        with suppress(UserError):
            return Examples.of(model.run.data(dataset=str(table.path.absolute()), tables=tables)).splits
    return {}


def _rows_in_split(
    found: Labelled, table: Table, runs: Mapping[str, Split], split: str | None
) -> Sequence[int]:
    every = range(len(found.labels))
    if split is None:
        if runs or TRAIN in (found.splits or ()):
            has_test = "test" in runs or TEST in (found.splits or ())
            remedy = f"Choose others with --split {'test' if has_test else 'val'}."
            log.warning("%s has training examples, which inflate the scores. %s", table.path, remedy)
        return every
    number = SPLIT_OF[match_name("split", split, SPLIT_OF)]
    if SPLITS[number] in runs:
        return sorted(runs[SPLITS[number]].rows.tolist())
    if number in (found.splits or ()):
        return [row for row in every if found.splits and found.splits[row] == number]
    raise UserError(f"{table.path} has no split {SPLITS[number]}. Remove --split, or give --split_column.")


def _on_its_data_set(model: TrainedModel, settings: Scoring) -> Evaluation:
    if replace(settings, split=None, data_dir=None) != Scoring():
        raise UserError("A named data set has its own columns and groups. Give only --split and --data_dir.")
    examples, method = Examples.of(model.run.data(settings.data_dir)), model.method
    split = examples.split(settings.split or "test")
    hits = method.outputs_for(replace(split, source=method.reading(split.source))).argmax(1) == split.targets
    return _tallied(
        [examples.group_names[group] for group in split.groups.tolist()], hits.tolist(), model, True
    )


def _tallied(
    groups: Sequence[str], hits: Sequence[bool], model: TrainedModel, is_as_trained: bool
) -> Evaluation:
    counts, task = Counter(groups), model.method.task
    right, names = Counter(group for group, hit in zip(groups, hits, strict=True) if hit), in_order(counts)
    sizes = task.group_sizes or [1] * len(task.group_names)
    seen: Collection[str] = {name for name, size in zip(task.group_names, sizes, strict=True) if size}
    new = [name for name in names if name not in seen] if is_as_trained and not model.run.is_hard else []
    if twins := near_twins([*seen, *new] if new else names):
        log.warning("Groups that are kept apart but may be one: %s.", some_of(twins))
    return Evaluation({name: counts[name] for name in names}, {name: right[name] for name in names}, new)
