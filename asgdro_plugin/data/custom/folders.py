"""What a user's folder is: domains of images, or the rows of a table, from its images or its own tables."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asgdro_plugin.data.custom.class_columns import with_one_label_column
from asgdro_plugin.data.custom.layouts import DOMAIN, SPLIT, Layout, NoClasses, read_layout
from asgdro_plugin.data.fixed_splits import SPLITS
from asgdro_plugin.data.inputs.locating import located
from asgdro_plugin.data.names import TEST, TRAIN, split_in, split_named
from asgdro_plugin.data.readers.cells import Column, column_of, joined
from asgdro_plugin.data.readers.image_files import ANY_SUFFIX
from asgdro_plugin.data.readers.table import Body, Table, TableLimits, folded
from asgdro_plugin.data.readers.tables import is_path_list, is_table, read_table
from asgdro_plugin.data.spec import DataRequest
from asgdro_plugin.errors import UserError, some_of, warn_once
from asgdro_plugin.grouping import grouped

TABLES, METADATA, CLASSES = "tables", "metadata", "_classes"
_ROWS_A_PART, _SHARD = 10**10, r"-\d+-of-\d+.*"


class Part(NamedTuple):
    file: Path
    split: int | None
    group: str = ""


def opened(path: Path, request: DataRequest) -> Table | Layout:
    """A ``Layout`` for a folder whose domains are to be held out."""
    landmarks, stated = [*request.columns.landmarks, *(request.groupby or ())], request.columns.layout
    if not path.is_dir():
        if stated:
            raise UserError(f"--layout is for folders, and {path} is none. Remove it.")
        return read_table(path, landmarks, TableLimits.of(request.hparams))
    parts = _parts_in(path)
    if stated == TABLES and not parts:
        raise UserError(f"{path} has no table such as train.csv or metadata.csv. Give the table's own path.")
    try:
        layout = None if stated == TABLES else read_layout(path, stated)
    except NoClasses as error:
        if stated or not parts:
            beside = [f" Or give --dataset {file}." for file in _tables_in(path)]
            raise UserError("".join([str(error), *beside[:3]])) from None
        layout = None
    if layout is None:
        return _joined(path, parts, landmarks, request)
    if layout.holds_out_domains:
        if parts and not stated:
            warn_once(
                f"{path} is read as {layout}, and not by {parts[0].file.name}. For that, add --layout tables."
            )
        return layout
    if not stated and (
        rivals := [part.file for part in parts] or _tables_in(path) * (SPLIT not in layout.roles)
    ):
        raise UserError(
            f"{path} can be read in two ways. Choose one: --layout '{layout}' takes the classes from its "
            f"folders, and {'--layout tables' if parts else f'--dataset {rivals[0]}'} from {rivals[0].name}."
        )
    return rows_of(layout)


def rows_of(layout: Layout) -> Table:
    has = {"path": True, "label": True, "group": DOMAIN in layout.roles, "split": SPLIT in layout.roles}
    # Loaders that want a class folder make people put test images in one such as test_images.
    tested, others = (
        {f.label for f in layout.folders if (f.split == TEST) == is_test} for is_test in (True, False)
    )
    holder = tested - others if len(tested) == 1 else set()
    folders = [folder._replace(label="") if folder.label in holder else folder for folder in layout.folders]
    rows = [
        (file, folder.label, folder.domain, SPLITS[folder.split or 0])
        for folder in folders
        for file in folder.files
    ]
    columns = [
        cells for cells, is_there in zip(zip(*rows, strict=True), has.values(), strict=True) if is_there
    ]
    return Table(
        layout.root,
        list(filter(has.get, has)),
        lambda: Body.of(list(map(column_of, columns)), first_line=0),
        f"{layout}/image",
        place=lambda row: rows[row][0],
        has_classes=True,
        is_grouped_by_class=not has["group"],
    )


def check_tables_agree(layout: Layout, request: DataRequest) -> None:
    """Tables of labels may lie beside folders that only look like domains and classes."""
    class_of = {os.path.normpath(file): folder.label for folder in layout.folders for file in folder.files}
    for file in _tables_in(layout.root):
        pairs = set()
        with suppress(UserError):  # Then it does not list these images.
            table = read_table(file, request.columns.landmarks, TableLimits.of(request.hparams))
            titles = (title for title in table.titles if title and _names_images(table, title))
            if (title := next(titles, None)) and table.title("label"):
                files = map(os.path.normpath, located(table.texts(title).spelt_out(), file))
                labelled = zip(table.texts("label").spelt_out(), files, strict=True)
                pairs = {(label, class_of[file]) for label, file in labelled if label and file in class_of}
        if any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True)):
            remedy = "--layout tables" if _parts_in(layout.root) else f"--dataset {file}"
            raise UserError(
                f"{layout.root} can be read in two ways, as the labels in {file.name} are not its folders. "
                f"Choose one: --layout '{layout}' takes the classes from its folders, and {remedy} from "
                f"{file.name}."
            )


def _names_images(table: Table, title: str) -> bool:
    return folded(title) == "path" or str(table.column(title)[:1].to_pylist()).lower()[:-2].endswith(
        ANY_SUFFIX
    )


def _tables_in(folder: Path) -> list[Path]:
    """A .txt file is mostly a read-me, and a .json file mostly settings."""
    files = sorted(filter(is_table, folder.iterdir()))
    is_named = {
        file: file.suffix.lower() == ".json" and split_named(_stem(file)) is not None for file in files
    }
    return [f for f in files if is_named[f] or _is_list(f) or f.suffix.lower() not in (".txt", ".json")]


def _is_list(file: Path) -> bool:
    with file.open(errors="replace") as text:
        return is_path_list(text.readline(2000).lstrip("\ufeff"))


def _stem(file: Path) -> str:
    return file.name.partition(".")[0].casefold()


def _parts_in(root: Path) -> list[Part]:
    """Tables that are named for splits, and those of Hugging Face's image folders."""
    named = {file: split_in(re.sub(_SHARD, "", _stem(file))) or (None, "") for file in _tables_in(root)}
    splits_by_rest = grouped({each for each in named.values() if each[0] is not None}, lambda each: each[1])
    # As in faces_train.csv and faces_val.csv. With a second such family, as X_ and y_, neither is all.
    families = [rest for rest, splits in splits_by_rest.items() if len(splits) > 1]
    family = families[0] if len(families) == 1 and "" not in splits_by_rest else ""
    parts = [
        Part(file, split, rest)
        for file, (split, rest) in named.items()
        if _stem(file) == METADATA or (split is not None and (rest == family or _is_list(file)))
    ]
    for folder in sorted(filter(Path.is_dir, root.iterdir())):
        if (split := split_named(folder.name)) is not None:
            parts += [Part(file, split) for file in _tables_in(folder) if _stem(file) in (METADATA, CLASSES)]
    if any(part.split == TRAIN for part in parts):
        return [part for part in parts if part.split is not None]
    return [part for part in parts if part.split is None]


def _check_parts(root: Path, parts: Sequence[Part]) -> None:
    seen: dict[object, Path] = {}
    for file, split, group in parts:
        if (twin := seen.setdefault((split, group, *re.findall(_SHARD, _stem(file))), file)) != file:
            raise UserError(f"{twin} and {file} may hold the same rows. Keep one.")
    unread = [file for file in _tables_in(root) if file not in seen.values()]
    if parts[0].file.parent != root:
        folders = (folder for folder in root.iterdir() if folder.is_dir() and split_in(folder.name))
        unread += sorted(set(folders) - {part.file.parent for part in parts})
    if unread:
        warn_once(f"These in {root} are not read: {some_of(each.name for each in unread)}.")


def _joined(root: Path, parts: Sequence[Part], landmarks: Sequence[str], request: DataRequest) -> Table:
    """One table, with empty cells where a part lacks a column, as a test table lacks labels."""
    _check_parts(root, parts)
    limits, path_title = TableLimits.of(request.hparams), folded(request.columns.name_of("path"))
    tables = [_read_part(part.file, landmarks, path_title, limits) for part in parts]
    # One table alone, such as train.csv, says nothing of splits.
    added = ["split"] * (len(parts) > 1) + ["group"] * (len({part.group for part in parts}) > 1)
    title_of = {folded(title): title for table in reversed(tables) for title in table.titles}
    names = list(dict.fromkeys([*(folded(title) for table in tables for title in table.titles), *added]))

    def read_body() -> Body:
        limits.check_rows(root, sum(table.size for table in tables))
        by_part = [
            _columns(part, table, names, path_title) for part, table in zip(parts, tables, strict=True)
        ]
        lines = [number * _ROWS_A_PART + table.body.lines for number, table in enumerate(tables)]
        return Body([joined(list(pieces)) for pieces in zip(*by_part, strict=True)], np.concatenate(lines))

    return Table(
        root,
        [title_of.get(name, name) for name in names],
        read_body,
        f"the rows of {', '.join(str(part.file.relative_to(root)) for part in parts)}",
        place=lambda line: tables[line // _ROWS_A_PART].where_is_line(line % _ROWS_A_PART),
        is_typed=all(table.is_typed for table in tables),
        has_classes=tables[0].has_classes,
        is_grouped_by_class=tables[0].is_grouped_by_class and "group" not in names,
        index=[title for table in tables for title in table.index],
    )


def _read_part(file: Path, landmarks: Sequence[str], path_title: str, limits: TableLimits) -> Table:
    """Hugging Face and Roboflow have their own titles for files, and Roboflow has a column for each class."""
    own_title = {METADATA: "file_name", CLASSES: "filename"}.get(_stem(file), path_title)
    table = read_table(file, [*landmarks, own_title], limits)
    if not table.title(path_title):
        table = replace(table, header=[path_title if folded(t) == own_title else t for t in table.header])
    if _stem(file) != CLASSES:
        return table
    classes = [title for title in table.titles if title and folded(title) != path_title]
    return replace(with_one_label_column(table, classes), is_grouped_by_class=True)


def _columns(part: Part, table: Table, names: Sequence[str], path_title: str) -> list[Column]:
    """A part's cells under each of the names."""
    own = {folded(title): table.written_at(position) for position, title in enumerate(table.titles)}
    usual = {"split": SPLITS[part.split or 0], "group": part.group}
    if part.split:  # Only a training table's own column may set some of its rows aside.
        own.pop("split", None)
    if path_title in own:
        cells = table.texts(path_title).spelt_out()
        files = zip(cells, located(cells, part.file), strict=True)
        own[path_title] = column_of(cell and file for cell, file in files)
    return [own[name] if name in own else column_of([usual.get(name)] * table.size) for name in names]
