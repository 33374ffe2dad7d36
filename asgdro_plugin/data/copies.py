"""Which examples are copies of each other, by one rule for rows, texts and pictures."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.grouped import Codes

Keys = NDArray[np.uint64]
"""For each example, a hash of its input alone. Runs store these, so the way to make them may not change."""
FileDigests = Callable[[Sequence[str]], list[bytes]]
NATURAL = 0
"""The key of an input that is expected to come again, and so is no copy of anything."""
FEWEST_INPUTS = 10
MOST_ENTITIES_OF_A_COPY = 5
"""An input that more of them have is a common one, and would tie them all together."""


def keys_of(digests: Iterable[bytes]) -> Keys:
    return np.frombuffer(b"".join(digest[:8] for digest in digests), "<u8").copy()


def unless_natural(keys: Keys, is_expected: NDArray[np.bool_] | bool = False) -> Keys:
    """Repeats are natural where chance explains them, and where there are only a few different inputs."""
    distinct = len(np.unique(keys))
    are_few = distinct < min(FEWEST_INPUTS, len(keys))
    return np.where(is_expected | are_few, np.uint64(NATURAL), keys)


def first_copies(keys: Keys) -> Codes:
    """For each example, the position of the first one with its input."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.where(keys == NATURAL, np.arange(len(keys)), first[inverse])


def with_entities(firsts: Codes, entities: Codes) -> Codes:
    """For each example, the first one that a chain of copies and of shared entities leads to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size, rows = len(firsts), np.arange(len(firsts))
    sharing = np.bincount(np.unique(firsts * (entities.max() + 1) + entities) // (entities.max() + 1))
    firsts = np.where(sharing[firsts] > MOST_ENTITIES_OF_A_COPY, rows, firsts)
    ends = np.concatenate([rows, rows]), np.concatenate([firsts, size + entities])
    links = coo_array((np.ones(2 * size, bool), ends), shape=[size + entities.max() + 1] * 2)
    components = connected_components(links.tocsr(), directed=False)[1][:size]
    return first_copies(components.astype(np.uint64) + 1)
