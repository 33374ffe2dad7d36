"""Scoring a trained model, or a file of predictions, on labelled data."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from asgdro_plugin.config.run_config import is_path
from asgdro_plugin.data.copies import first_copies, with_entities
from asgdro_plugin.data.custom.folders import opened, rows_of
from asgdro_plugin.data.custom.in_memory import table_in_memory
from asgdro_plugin.data.custom.labelled import Labelled
from asgdro_plugin.data.custom.unlabelled import USUAL_TITLES
from asgdro_plugin.data.examples import Examples
from asgdro_plugin.data.fixed_splits import SPLITS
from asgdro_plugin.data.grouped import Coded, GroupedData, Role, Rows
from asgdro_plugin.data.names import SPLIT_OF, TEST, TRAIN, in_order
from asgdro_plugin.data.readers.table import Table, TableLimits
from asgdro_plugin.data.readers.tables import read_table
from asgdro_plugin.data.spec import DataRequest
from asgdro_plugin.data.summary import near_twins
from asgdro_plugin.errors import UserError, match_name, some_of
from asgdro_plugin.runs.trained_model import Place, TrainedModel
from asgdro_plugin.serving.answers import Answers, Judged
from asgdro_plugin.serving.failures import FoundGroup, found_groups
from asgdro_plugin.serving.flags import Scoring
from asgdro_plugin.serving.prediction_files import CALIBRATED, PREDICTION, SCORE
from asgdro_plugin.serving.scores import Evaluation, RegressionEvaluation, Scores
from asgdro_plugin.serving.subjects import PredictionsFile, RunOnTable, Subject, columns_in

log = logging.getLogger(__name__)
Scorable = TrainedModel | Table
"""A model, or its predictions."""


def evaluate(given: Sequence[Scorable], data: Any, settings: Scoring) -> Scores:
    """The scores of the first, against any second.

    ``data`` is a path, the name of the runs' data set, or data in memory.
    """
    models = [each for each in given if isinstance(each, TrainedModel)]
    named = {model.args["dataset"].lower() for model in models if not is_path(model.args["dataset"])}
    if isinstance(data, str) and len(models) == len(given) and named == {data.lower()}:
        judged = [_on_its_data_set(model, settings) for model in models]
        if not all(np.array_equal(each.labels, judged[0].labels) for each in judged):
            raise UserError("The two runs have different examples in that split. Compare runs of one trial.")
        return _with_new_groups(_scores(judged, pools=False), models[0])

    is_in_memory, like = not isinstance(data, str | os.PathLike), models[0] if models else None
    limits = TableLimits.of(like.run.hparams if like else {})
    table = table_in_memory(data, limits) if is_in_memory else _table_at(data, like, settings, limits)
    subjects = [
        RunOnTable(each, table, settings, is_in_memory=is_in_memory)
        if isinstance(each, TrainedModel)
        else PredictionsFile(each, table, settings, like.schema if like else None)
        for each in given
    ]
    scores, first = _on_table(subjects, settings), given[0]
    model = first if isinstance(first, TrainedModel) and subjects[0].found.is_grouped_as_trained else None
    return _with_new_groups(scores, model)


def _table_at(data: Place, model: TrainedModel | None, settings: Scoring, limits: TableLimits) -> Table:
    if not (path := Path(data).expanduser()).exists():
        raise UserError(
            f"There is no table or folder at {data}. Only the run's own data set may go by its name."
        )
    titles = (*(settings.groupby or ()), *(model.schema.titles if model else ()), *USUAL_TITLES)
    columns = replace(
        columns_in(settings), layout=settings.layout or (model.args.get("layout") if model else None)
    )
    if path.is_file():
        return read_table(path, [*columns.landmarks, *titles], limits)
    found = opened(path.resolve(), DataRequest(limits.model_dump(), groupby=titles, columns=columns))
    return found if isinstance(found, Table) else rows_of(found)


def _on_table(subjects: Sequence[Subject], settings: Scoring) -> Scores:
    found = subjects[0].found
    own = next(filter(None, (subject.own_data for subject in subjects)), None)
    rows = _rows_in_split(found, own, settings.split)
    has_label = np.all([subject.found.has_label[rows] for subject in subjects], axis=0)
    if not has_label.any():
        raise UserError(
            f"{found.bound.table.path} has no labelled example to score. For answers, use `asgdro predict`."
        )
    if unlabelled := (~has_label).sum():
        log.warning("%s example(s) have no label, and are left out.", f"{unlabelled:,}")
    labelled = rows = rows[has_label]
    if not (settings.include_training_rows or SPLIT_OF.get((settings.split or "").strip().lower()) == TRAIN):
        for subject in subjects:
            rows = subject.not_trained_on(rows)
    if settings.split is None:
        _warn_of_training_rows(found, own, rows)
    if any(np.isin(_validation_rows(subject), rows).any() for subject in subjects):
        log.warning(
            "The model was selected on some of these rows, so its scores are optimistic. Give --split test."
        )

    groups, attributes = (
        each and Coded(each.codes[rows], each.names) for each in (found.groups, found.attributes)
    )
    assert groups is not None
    judged = [Judged(each.answers(rows), each.found.labels[rows], groups, attributes) for each in subjects]
    is_by_class = found.bound.label_title in found.bound.schema.groups
    is_by_class |= bool(own and found.is_grouped_as_trained and own.task.class_of_group)
    scores = _scores(judged, pools=is_by_class and subjects[0].grouping.min_group_size > 1)
    searched = (
        _failures(found, rows, judged[0], settings.prediction_column or PREDICTION)
        if settings.find_groups
        else None
    )
    return replace(scores, left_out=len(labelled) - len(rows), found_groups=searched)


def _scores(judged: Sequence[Judged], *, pools: bool) -> Scores:
    if len({bool(each.answers.class_names) for each in judged}) > 1:
        raise UserError("One model predicts classes, and the other a number. Compare two of a kind.")
    first, *other = (
        Evaluation.of(each, pools=pools) if each.answers.class_names else RegressionEvaluation.of(each)
        for each in judged
    )
    return replace(first, against=next(iter(other), None))


def _rows_in_split(found: Labelled, own: GroupedData | None, split: str | None) -> Rows:
    if split is None:
        return np.arange(len(found.labels))
    number, runs = SPLIT_OF[match_name("split", split, SPLIT_OF)], Examples.of(own).splits if own else {}
    if SPLITS[number] in runs:
        return np.sort(runs[SPLITS[number]].rows)
    if number not in found.splits:
        raise UserError(
            f"{found.bound.table.path} has no split {SPLITS[number]}. Remove --split, or give --split_column."
        )
    return np.flatnonzero(found.splits == number)


def _warn_of_training_rows(found: Labelled, own: GroupedData | None, rows: Rows) -> None:
    """Those that remain, as they do where repeats are natural."""
    training = own.train.rows if own else np.flatnonzero(found.splits == TRAIN)
    if np.isin(training, rows).any():
        has_test = (own and "test" in Examples.of(own).splits) or TEST in found.splits
        remedy = f"Choose others with --split {'test' if has_test else 'val'}."
        log.warning("%s has training examples, which inflate the scores. %s", found.bound.table.path, remedy)


def _validation_rows(subject: Subject) -> list[int]:
    """Those that selected a run's checkpoint and fitted its offsets, if the table is the run's own."""
    splits = subject.own_data.with_role(Role.VALIDATION) if subject.own_data else {}
    return [row for split in splits.values() for row in split.rows]


def _failures(found: Labelled, rows: Rows, judged: Judged, predictions: str) -> list[FoundGroup]:
    bound, names = found.bound, judged.answers.class_names
    taken = {bound.label_title, bound.schema.split, bound.schema.entity, bound.table.title(predictions)}
    taken |= {*bound.schema.of_type("path", "text", "input", "array"), "path", "text"}
    taken |= {prefix + name for prefix in (SCORE, CALIBRATED) for name in names}
    titles = [title for title in dict.fromkeys(bound.table.titles) if title and title not in taken]
    units = np.arange(bound.table.size)
    if bound.schema.inputs:
        units = first_copies(bound.kind.keys_unless_natural(bound.inputs, None))
    units = units if bound.entities is None else with_entities(units, bound.entities.codes)
    losses = ~judged.hits if names else (judged.answers.predictions - judged.labels) ** 2
    classes = Coded(judged.labels, names) if names else None
    return found_groups(bound.table, titles, rows, classes, losses.astype(np.float64), units[rows])


def _on_its_data_set(model: TrainedModel, settings: Scoring) -> Judged:
    if replace(settings, split=None, data_dir=None) != Scoring():
        raise UserError("A named data set has its own columns and groups. Give only --split and --data_dir.")
    examples, method = Examples.of(model.run.data(settings.data_dir)), model.method
    split = examples.split(settings.split or "test")
    outputs = method.outputs_for(replace(split, source=method.reading(split.source)))
    answers, labels = Answers.of(model, model.run.decision.shifted(outputs)), split.targets.flatten().numpy()
    groups = Coded(split.groups.numpy(), examples.group_names)
    return Judged(answers, labels, groups, groups if model.method.task.groups_are_domains else None)


def _with_new_groups(scores: Scores, model: TrainedModel | None) -> Scores:
    """``model`` is None unless the groups are made as its own were."""
    groups, seen, new = scores.judged.groups, set[str](), []
    names = [groups.names[number] for number in np.unique(groups.codes).tolist()]
    if model and not model.run.is_hard:
        task = model.method.task
        sizes = task.group_sizes or [1] * len(task.group_names)
        seen = {name for name, size in zip(task.group_names, sizes, strict=True) if size}
        new = in_order([name for name in names if name not in seen])
    if twins := near_twins([*seen, *new] if new else names):
        log.warning("Groups that are kept apart but may be one: %s.", some_of(twins))
    return replace(scores, new_groups=new)
