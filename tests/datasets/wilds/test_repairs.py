import numpy as np
import pandas as pd
import pytest
import torch

from asgdro_plugin.datasets.wilds import repairs
from asgdro_plugin.datasets.wilds.folders import open_dataset
from asgdro_plugin.datasets.wilds.package import import_wilds
from asgdro_plugin.datasets.wilds.recipes import RECIPES
from tests.datasets.wilds.layouts import write_layout
from tests.support import forked


def test_group_means_without_torch_scatter():
    values = torch.tensor([1.0, 2, 6], requires_grad=True)
    for name in ("wilds.common.utils", "wilds.common.metrics.metric", "wilds.common.metrics.loss"):
        means, counts = import_wilds(name).avg_over_groups(values, torch.tensor([2, 2, 0]), 4)
        assert (means.tolist(), counts.tolist()) == ([6, 0, 1.5, 0], [1, 0, 2, 0])
    means.sum().backward()
    assert values.grad.tolist() == [0.5, 0.5, 1]


def test_repairs_reach_modules_that_were_imported_first(wilds_data):
    code = f"""
import sys; sys.modules["outdated"] = None
import torch, asgdro_plugin
from wilds.datasets.civilcomments_dataset import CivilCommentsDataset
asgdro_plugin.register()
test = CivilCommentsDataset(root_dir={str(wilds_data)!r}).get_subset("test")
print(test.eval(test.y_array, test.y_array, test.metadata_array)[0]["acc_wg"])
"""
    assert forked("-c", code, ASGDRO_DISABLE=1).stdout.strip() == "1.0"


def test_an_installed_torch_scatter_is_left_in_charge(tmp_path):
    (tmp_path / "torch_scatter.py").write_text("")
    code = "from wilds.common.utils import avg_over_groups as f; print(f.__module__)"
    assert forked("-c", code, cwd=tmp_path).stdout.strip() == "wilds.common.utils"


@pytest.mark.parametrize(
    ("code", "disabled", "checks"),
    [
        ("import wilds", 0, False),
        ("import outdated, wilds", 0, False),
        ("from asgdro_plugin.datasets.wilds.package import import_wilds; import_wilds()", 1, False),
        ("import wilds", 1, True),
    ],
)
def test_importing_wilds_makes_no_version_check(tmp_path, code, disabled, checks):
    (tmp_path / "outdated.py").write_text("def check_outdated(*_): print('checked')")
    printed = forked("-c", f"{code}; import outdated", cwd=tmp_path, ASGDRO_DISABLE=disabled).stdout
    assert ("checked" in printed) == checks


def split_sizes(dataset):
    return {split: len(dataset.get_subset(split)) for split in dataset.split_dict}


def test_civilcomments_splits(wilds_data):
    assert split_sizes(open_dataset(RECIPES["civilcomments"], wilds_data)) == {
        "train": 33,
        "val": 16,
        "test": 16,
    }


def test_rxrx1_under_both_split_schemes(tmp_path):
    folder = write_layout("rxrx1", tmp_path)
    assert split_sizes(open_dataset(RECIPES["rxrx1"], tmp_path)) == {
        "train": 8,
        "val": 8,
        "test": 16,
        "id_test": 8,
    }
    table = pd.read_csv(folder / "metadata.csv")
    table[table.experiment != "RPE-09"].to_csv(folder / "metadata.csv", index=False)
    mixed = import_wilds().get_dataset("rxrx1", root_dir=tmp_path, split_scheme="mixed-to-test")
    assert split_sizes(mixed) == {"train": 8, "val": 8, "test": 4}


@pytest.mark.parametrize("one_block", [False, True])
def test_celeba_at_a_size_where_values_are_a_view(tmp_path, monkeypatch, one_block):
    write_layout("celebA", tmp_path, size=60_000, pictures=False)
    if one_block:  # What pandas' parallel parser gives, whatever this machine's cores.
        read = pd.read_csv
        monkeypatch.setattr(pd, "read_csv", lambda path: read(path).copy())
    dataset = open_dataset(RECIPES["celebA"], tmp_path)
    assert dataset.metadata_array[:4, :2].tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_fmow_times_with_and_without_fractions(tmp_path):
    for milliseconds in (False, True):
        write_layout("fmow", tmp_path / str(milliseconds), milliseconds=milliseconds)
    whole, mixed = (open_dataset(RECIPES["fmow"], tmp_path / name) for name in ("False", "True"))
    assert torch.equal(whole.metadata_array, mixed.metadata_array)
    assert split_sizes(mixed) == {"train": 24, "id_val": 12, "id_test": 12, "val": 12, "test": 12}


def test_adamw_has_its_old_defaults():
    repairs.supply_adamw()
    from transformers import AdamW

    defaults = AdamW([torch.zeros(1, requires_grad=True)], lr=0.1).defaults
    assert (defaults["eps"], defaults["weight_decay"]) == (1e-6, 0)


def test_a_numpy_score_loads_from_a_checkpoint(tmp_path):
    torch.save({"best_val_metric": np.percentile([0.5], 10)}, tmp_path / "model.pth")
    repairs.allow_numpy_scores_in_checkpoints()
    assert torch.load(tmp_path / "model.pth", weights_only=True) == {"best_val_metric": 0.5}
