"""Waterbirds, scored also with each test bird's head or body hidden. Training and selection see neither."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast
from zlib import crc32

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from asgdro_plugin.data.grouped import Coded, GroupedData, Listing, Rows, Split
from asgdro_plugin.data.inputs.images import ImageFiles
from asgdro_plugin.data.readers.image_files import reading
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.datasets.benchmarks.bird_parts import RESTORE, Bird, Hiding, lines_of, read_birds
from asgdro_plugin.datasets.benchmarks.specs import CUB_BOXES, CUB_FOLDER, CUB_IMAGES, locate_parts
from asgdro_plugin.datasets.wilds import examples
from asgdro_plugin.datasets.wilds.folders import InputPaths
from asgdro_plugin.errors import UserError

# Each split's part, and whether a patch of its size is hidden in its place.
EDITED: dict[str, Any] = {
    "test_no_head": ("head", False),
    "test_no_body": ("body", False),
    "test_head_control": ("head", True),
    "test_body_control": ("body", True),
}
WHOLE = "test_whole"
SIZES_SAMPLED = 200
LEAST_SHARE_INSIDE = 0.9


def load(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    """An edited picture is a further row, after Waterbirds' own."""
    cub = locate_parts(request.data_dir)
    data = examples.load(replace(spec, name="waterbirds"), request)
    files, test = cast(ImageFiles, data.train.source), _test_of(data)
    paths = cast(InputPaths, files.paths)
    birds = _birds_at(test.rows, paths, cub)
    whole = test.at(np.flatnonzero([bool(birds[row].head and birds[row].body) for row in test.rows.tolist()]))
    if not len(whole):
        raise UserError(f"By {cub}, no test bird shows both its head and its body. {RESTORE}")
    _check_sizes({paths[row]: birds[row] for row in whole.rows[:: -(-len(whole) // SIZES_SAMPLED)].tolist()})

    original = np.concatenate([np.arange(len(paths)), *[whole.rows] * len(EDITED)])
    added = np.arange(len(paths), len(original))
    hidings = [Hiding(birds[row], *how) for how in EDITED.values() for row in whole.rows.tolist()]
    every = list(paths)
    source = replace(
        files,
        paths=[every[row] for row in original.tolist()],
        opener=None,
        edits=dict(zip(added.tolist(), hidings, strict=True)),
    )
    edited = zip(EDITED, np.split(added, len(EDITED)), strict=True)
    splits = {**data.evaluation, WHOLE: whole, **{name: replace(whole, rows=rows) for name, rows in edited}}

    def score(split: Split, predictions: Tensor) -> dict[str, Any]:
        return data.score(replace(split, rows=original[split.rows]), predictions)

    def every_group() -> tuple[Rows, list[str]]:
        assert data.every_group
        ids, names = data.every_group()
        return ids[original], names

    return replace(
        data,
        listing=_listing(data.listing, source, original, hidings),
        train=replace(data.train, source=source),
        evaluation={name: replace(split, source=source) for name, split in splits.items()},
        score=score,
        headline=(*data.headline, *(f"{name.removeprefix('test_')}_acc_wg" for name in (WHOLE, *EDITED))),
        every_group=every_group,
    )


def _test_of(data: GroupedData) -> Split:
    if "test" not in data.evaluation:
        raise UserError("This copy of Waterbirds has no test images. Restore its metadata.csv.")
    return data.evaluation["test"]


def _birds_at(rows: Rows, paths: InputPaths, cub: Path) -> dict[int, Bird]:
    table = paths.folder / "metadata.csv"
    metadata, birds = pd.read_csv(table).iloc[rows], read_birds(cub)
    if "img_id" not in metadata:
        raise UserError(
            f"{table} has no column img_id, which ties it to {CUB_FOLDER}. Use the official file."
        )
    named = dict(lines_of(cub / CUB_IMAGES, int, str)) if (cub / CUB_IMAGES).exists() else None
    for number, name in zip(metadata.img_id, metadata.img_filename, strict=True):
        if number not in birds or (named is not None and named.get(number) != name):
            raise UserError(
                f"{table} gives {name} the img_id {number}, and {cub} does not. Use both official archives."
            )
    return {row: birds[number] for row, number in zip(rows.tolist(), metadata.img_id, strict=True)}


def _check_sizes(birds: dict[str, Bird]) -> None:
    """On a shrunk copy of Waterbirds, CUB's coordinates would hide other pixels."""
    fitting = 0
    for path, bird in birds.items():
        with reading(path), Image.open(path) as image:
            left, top, across, down = bird.box
            fitting += left + across <= image.width + 1 and top + down <= image.height + 1
    if fitting < LEAST_SHARE_INSIDE * len(birds):
        raise UserError(
            f"Many boxes in {CUB_BOXES} reach past their pictures, so these have been resized or cropped. "
            "Use Waterbirds' images at their original sizes."
        )


def _listing(listing: Listing, source: ImageFiles, original: Rows, hidings: list[Hiding]) -> Listing:
    rows = np.concatenate([listing.rows, np.array(list(source.edits))])
    places = np.searchsorted(listing.rows, original[rows])
    *facts, groups = (each._replace(codes=each.codes[places]) for each in (*listing.facts, listing.groups))
    edits = Coded([0] * len(listing.rows) + [crc32(repr(hiding).encode()) for hiding in hidings])
    return Listing(source, rows, [*facts, edits], groups)
