import numpy as np
import pytest
import torch

from tests.support import load_data


def test_colored_digits():
    data = load_data("ColoredDigits")
    splits = {"train": data.train, **data.evaluation}
    assert sorted(np.concatenate([split.rows for split in splits.values()])) == list(range(1797))
    for name, split in splits.items():
        colours = split.source.load(split.rows).sum((2, 3)).argmax(1)
        assert torch.equal(split.groups, 2 * split.targets + colours)
        agreement = (colours == split.targets).float().mean().item()
        assert agreement == pytest.approx(0.95 if name == "train" else 0.5, abs=0.005)
