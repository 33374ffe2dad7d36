"""Finding the image that a table's cell means, where that is an id or lacks its folder."""

import os
from collections import defaultdict
from pathlib import Path

from asgdro_plugin.data.names import TRAIN, VAL, split_named
from asgdro_plugin.data.readers.image_files import ANY_SUFFIX, images_under
from asgdro_plugin.errors import UserError, warn_once

CELLS_PROBED = 20


def located(cells: list[str], table: Path) -> list[str]:
    """A cell that matches no image stays a path beside the table, so that the error for it names that."""
    folder = (table if table.is_dir() else table.parent).absolute()
    cells, base = [cell.replace("\\", "/") for cell in cells], str(folder)  # Windows writes backslashes.
    paths = [os.path.join(base, cell) for cell in cells]  # noqa: PTH118  Paths are slow by the million.
    bare = [row for row, cell in enumerate(cells) if not cell.lower().endswith(ANY_SUFFIX)]
    bare = [row for row in bare if not os.path.isfile(paths[row])]  # noqa: PTH113
    probed = paths[:: max(1, len(paths) // CELLS_PROBED)]
    if not bare and any(map(os.path.isfile, probed)):
        return paths
    named = defaultdict(list)
    for file in images_under(folder, ANY_SUFFIX):
        name = os.path.basename(file)  # noqa: PTH119
        named[name].append(file)
        named[name.rpartition(".")[0]].append(file)

    def matches(row: int, *, is_beside: bool) -> list[str]:
        ending = os.path.normpath(paths[row]) if is_beside else os.sep + os.path.normpath(cells[row])
        files = named.get(ending.rpartition(os.sep)[2], ())
        return [f for f in files if f.endswith(ending) or f.rpartition(".")[0].endswith(ending)]

    found = {row: matches(row, is_beside=True) for row in bare}
    # Only if no row is in its place: a lost picture must not be replaced by a namesake, such as its mask.
    if not any(found.values()) and not any(map(os.path.isfile, paths)):
        found = {row: _of_table(matches(row, is_beside=False), table) for row in range(len(cells))}
    for row, files in found.items():
        if len(files) > 1:
            raise UserError(
                f"{table} names {cells[row]!r}, which may be {files[0]} or {files[1]}. Write its full path."
            )
        paths[row] = files[0] if files else paths[row]
    if (first := next(filter(found.get, found), None)) is not None:
        warn_once(f"{table} lacks full paths, so images are found by name: {cells[first]} is {paths[first]}.")
    return paths


def _of_table(files: list[str], table: Path) -> list[str]:
    """Ids may start again in each split, with train.csv beside train/ or train_images/."""
    folder, stem = f"{table.parent.absolute()}{os.sep}", table.name.partition(".")[0]
    if (split := split_named(stem)) is not None:
        allowed = (None, split, TRAIN) if split == VAL else (None, split)  # Validation is often cut from it.
        files = [f for f in files if split_named(Path(f.removeprefix(folder)).parts[0]) in allowed]
    return [file for file in files if file.startswith(folder + stem)] or files
