"""The data that the stored sweep in ``format_1/own_sweep`` began with, at /data."""

import json

from tests.support import write_image, write_pictures

HPARAMS = json.dumps({"backbone": "small_cnn", "image_size": 2, "batch_size": 4})
FLAGS = [
    "--algorithms",
    "ERM",
    "--n_hparams",
    "1",
    "--steps",
    "3",
    "--checkpoint_freq",
    "1",
    "--test_envs",
    "0",
]


def write_own_data(root):
    """A table and a folder, both with classes that sort otherwise as text than as numbers."""
    table = write_pictures(
        root / "table",
        lambda i, row: row | {"label": ["10", "2"][i % 2], "split": "test" if i > 23 else "train"},
    )
    for i in range(20):
        write_image(root / "folder" / "xy"[i // 10] / ["10", "2"][i % 2] / f"{i}.png", 9 * i, size=4)
    return [str(table), str(root / "folder")]
