"""Keys of the inputs and entities that a run trained on, by which ``evaluate`` knows them anywhere."""

from pathlib import Path

import numpy as np

from asgdro_plugin.data.copies import NATURAL, Keys
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.errors import UserError
from asgdro_plugin.files import replacing


def trained_keys(data: GroupedData) -> Keys | None:
    """None for a named data set."""
    if data.input_keys is None:
        return None
    rows = np.concatenate([split.rows for split in (data.train, data.set_aside) if split is not None])
    keys = [each[rows] for each in (data.input_keys, data.entity_keys) if each is not None]
    return np.setdiff1d(np.concatenate(keys), np.uint64(NATURAL))


def write_keys(path: Path, keys: Keys) -> None:
    with replacing(path) as file:
        np.save(file, keys)


def read_keys(path: Path) -> Keys | None:
    try:
        keys: Keys = np.load(path)
    except FileNotFoundError:
        return None
    except (EOFError, ValueError):
        raise UserError(f"{path} is damaged. Restore it, or delete it.") from None
    return keys
