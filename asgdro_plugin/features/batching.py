"""Which examples are encoded together."""

import numpy as np
from torch import Tensor

from asgdro_plugin.data.grouped import Rows, Source, in_batches
from asgdro_plugin.data.inputs.texts import Tokens

BATCH_SIZE = 32
PIXELS_FOR_A_CORE, TOKENS_FOR_A_CORE = 3 * 224**2, 1024  # Larger batches fall out of its cache.


def batches_of(source: Source, rows: Rows, *, for_one_core: bool) -> list[Rows]:
    """Positions among the rows. Texts of like length go together, so as to need little padding."""
    if not isinstance(source, Tokens):
        first = source.load(rows[:1])
        pixels = first[0, 0].numel() if isinstance(first, Tensor) and for_one_core else 1
        return in_batches(np.arange(len(rows)), min(BATCH_SIZE, max(2, PIXELS_FOR_A_CORE // pixels)))
    lengths = source.lengths(rows)
    batches: list[list[int]] = [[]]
    for position in np.argsort(lengths, kind="stable").tolist():
        size = len(batches[-1])
        if size * lengths[position] >= TOKENS_FOR_A_CORE if for_one_core else size == BATCH_SIZE:
            batches.append([])
        batches[-1].append(position)
    return list(map(np.array, batches))
