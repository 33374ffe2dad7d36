"""The samples that commit 6ca5fe2 stored. Their commands were run in their folder, then at /data/samples."""

import io
import json

import pandas as pd
import pytest

from tests.support import FIXTURES

SAMPLES = FIXTURES / "format_1_with_origin"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
PLAIN = {"groups_by_class": False, "min_group_size": 1, "smoothed_selection": False, "class_offsets": False}
"""The changelog's way to what was the default then."""
ONE_EXAMPLE = 0.011  # Of the smallest group or split that a seeded run scores. Rounding may tip it.


def assert_same_records(found, expected):
    """In all that ``expected`` has of scores, losses and group weights."""
    for new, old in zip(found, expected, strict=True):
        for key in old.keys() - {"args", "hparams", "format_version"}:
            value = old[key]
            if "acc" in key:
                value = pytest.approx(value, abs=ONE_EXAMPLE)
            elif key in ("loss", "group_weights"):
                value = pytest.approx(value, rel=1e-4)
            assert new[key] == value, key


def assert_same_report(printed, expected):
    """The data has moved, so its table has another name. A worst group's bootstrap has been replaced."""
    for new, old in zip(json.loads(printed), expected, strict=True):
        if "worst" in old["metric"]:
            old = {key: value for key, value in old.items() if not key.startswith("examples_")}
        assert {key: new[key] for key in old} | {"dataset": ""} == pytest.approx(old | {"dataset": ""})


def assert_same_predictions(printed, name):
    found = pd.read_csv(io.StringIO(printed)).filter(like="p_").to_numpy()[:8]
    assert found.tolist() == [pytest.approx(row, abs=1e-5) for row in EXPECTED["predictions"][name]]
