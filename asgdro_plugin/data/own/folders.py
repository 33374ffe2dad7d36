"""What a user's folder is: domains of images, or the rows of a table, from its images or its own tables."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from asgdro_plugin.data.census import some_of
from asgdro_plugin.data.fixed_splits import SPLITS
from asgdro_plugin.data.inputs.locating import located
from asgdro_plugin.data.names import TEST, TRAIN, split_in, split_named
from asgdro_plugin.data.own.delimited import Rows
from asgdro_plugin.data.own.layouts import DOMAIN, SPLIT, Layout, NoClasses, read_layout
from asgdro_plugin.data.own.tables import Table, TableLimits, folded, is_path_list, is_table, read_table
from asgdro_plugin.data.spec import DataRequest
from asgdro_plugin.errors import UserError, warn_once

TABLES, METADATA = "tables", "metadata"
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
        if parts and not stated:  # The first release read such a folder by its levels, so that stays.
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
        [cell for cell, is_there in zip(cells, has.values(), strict=True) if is_there]
        for folder in folders
        for cells in ((file, folder.label, folder.domain, SPLITS[folder.split or 0]) for file in folder.files)
    ]
    table = Table(layout.root, list(filter(has.get, has)), enumerate(rows), len(rows), f"{layout}/image")
    return replace(table, is_grouped_by_class=not has["group"], place=lambda row: rows[row][0])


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
    parts = []
    for file in _tables_in(root):
        split, rest = split_in(re.sub(_SHARD, "", _stem(file))) or (None, "")
        if _stem(file) == METADATA or (split is not None and (not rest or _is_list(file))):
            parts.append(Part(file, split, rest))
    for folder in sorted(filter(Path.is_dir, root.iterdir())):
        if (split := split_named(folder.name)) is not None:
            parts += [Part(file, split) for file in _tables_in(folder) if _stem(file) == METADATA]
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
    tables = [read_table(part.file, [*landmarks, "file_name"], limits) for part in parts]
    titles = [[folded(title) for title in table.header] for table in tables]
    if _stem(parts[0].file) == METADATA and path_title not in titles[0]:
        titles = [[path_title if title == "file_name" else title for title in own] for own in titles]
    # One table alone, such as train.csv, says nothing of splits.
    added = ["split"] * (len(parts) > 1) + ["group"] * (len({part.group for part in parts}) > 1)
    header = list(dict.fromkeys([*(title for own in titles for title in own), *added]))

    def rows() -> Rows:
        for number, (part, table, own) in enumerate(zip(parts, tables, titles, strict=True)):
            usual = {"split": SPLITS[part.split or 0], "group": part.group}
            # Only a training table's own column may set some of its rows aside.
            fixed = {"split": usual["split"]} if part.split else {}
            read = {line: usual | dict(zip(own, cells, strict=False)) | fixed for line, cells in table.rows}
            if path_title in own:
                files = located([row[path_title].strip() for row in read.values()], part.file)
                for row, file in zip(read.values(), files, strict=True):
                    row[path_title] = row[path_title].strip() and file
            for line, row in read.items():
                yield number * _ROWS_A_PART + line, [row.get(title, "") for title in header]

    names = ", ".join(str(part.file.relative_to(root)) for part in parts)
    table = Table(
        root, header, rows(), sum(max(table.least_rows, 0) for table in tables), f"the rows of {names}"
    )
    by_class = tables[0].is_grouped_by_class and "group" not in header
    return replace(
        table,
        is_grouped_by_class=by_class,
        place=lambda line: tables[line // _ROWS_A_PART].where(line % _ROWS_A_PART),
    )
