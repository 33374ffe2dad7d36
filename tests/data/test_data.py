import shutil

import numpy as np
import pytest
import torch

from asgdro_plugin.data.grouped import Split, Task
from asgdro_plugin.data.metrics import group_accuracies
from asgdro_plugin.data.samplers import Balanced, PerDomain, Uniform
from asgdro_plugin.errors import UserError
from tests.support import load_data, write_image


def test_colored_digits():
    data = load_data("ColoredDigits")
    splits = {"train": data.train, **data.evaluation}
    assert sorted(np.concatenate([split.rows for split in splits.values()])) == list(range(1797))
    for name, split in splits.items():
        colours = split.source.load(split.rows).sum((2, 3)).argmax(1)
        assert torch.equal(split.groups, 2 * split.targets + colours)
        agreement = (colours == split.targets).float().mean().item()
        assert agreement == pytest.approx(0.95 if name == "train" else 0.5, abs=0.005)


def test_training_never_sees_held_out_rows():
    data = load_data("DebugDigits", test_envs=(1,))
    unseen = [data.evaluation[name].rows for name in ("env0_out", "env1_in", "env1_out", "env2_out")]
    assert sorted(np.concatenate([data.train.rows, *unseen])) == list(range(1797))
    assert data.selection_keys == ("env0_out_acc", "env2_out_acc")


def test_classes_are_numbered_over_all_domains_and_hidden_files_are_ignored(tiny_pacs):
    root = tiny_pacs / "PACS"
    shutil.rmtree(root / "photo" / "dog")
    for hidden in [".ipynb_checkpoints/dog/a.png", "sketch/.ipynb_checkpoints/a.png", "sketch/dog/._a.png"]:
        write_image(root / hidden, 0)
    data = load_data("PACS", data_dir=tiny_pacs)
    assert data.task.class_names == ("dog", "house")
    assert data.evaluation["env2_in"].targets.tolist() == [1] * 4
    assert len(data.evaluation["env3_in"]) == 8


def test_a_wrong_number_of_domains_is_refused(tiny_pacs):
    shutil.rmtree(tiny_pacs / "PACS" / "photo")
    with pytest.raises(UserError, match=r"holds 3 domain folders.*with 4 domain"):
        load_data("PACS", data_dir=tiny_pacs)


def test_uniform_sampler_passes_over_everything_before_repeating():
    drawn = np.concatenate([Uniform(10, 4, seed=0)[step] for step in range(5)])
    assert sorted(drawn[:10]) == sorted(drawn[10:]) == list(range(10))
    assert list(drawn[:10]) != list(drawn[10:])


def test_balanced_sampler_draws_groups_equally():
    groups = np.array([0] * 97 + [5] * 3)
    drawn = Balanced(groups, 10_000, seed=0)[0]
    assert (groups[drawn] == 5).mean() == pytest.approx(0.5, abs=0.02)
    assert set(drawn) == set(range(100))


@pytest.mark.parametrize(("balanced", "share"), [(False, 0.1), (True, 0.5)])
def test_per_domain_sampler(balanced, share):
    domains, classes = np.arange(20) // 10, (np.arange(20) % 10 == 0).astype(int)
    drawn = PerDomain(domains, classes if balanced else None, 5000, seed=0)[7]
    assert domains[drawn].tolist() == [0] * 5000 + [1] * 5000
    assert classes[drawn].mean() == pytest.approx(share, abs=0.02)


def test_w3_group_metrics():
    task = Task((1,), ("a", "b"), tuple("vwxyz"), (3498, 184, 56, 1057, 0))
    split = Split(None, np.arange(80), torch.ones(80), torch.arange(80) // 20)
    predictions = torch.cat([torch.arange(20) < hits for hits in (20, 10, 5, 18)]).long()
    metrics = group_accuracies(task, split, predictions)
    assert metrics.pop("group_accs") == {"v": 1, "w": 0.5, "x": 0.25, "y": 0.9}
    expected = {"acc": 0.6625, "worst_group_acc": 0.25, "mean_group_acc": 0.6625, "train_weighted_acc": 0.95}
    assert metrics == pytest.approx(expected, abs=1e-4)
