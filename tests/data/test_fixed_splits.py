import numpy as np
import pytest
import torch

from asgdro_plugin.data.fixed_splits import scores_by_group
from asgdro_plugin.data.grouped import Split, Task


def test_worst_mean_and_weighted_accuracy_leave_empty_groups_out():
    task = Task((1,), ("a", "b"), tuple("vwxyz"), (3498, 184, 56, 1057, 0))
    split = Split(None, np.arange(80), torch.ones(80), torch.arange(80) // 20)
    predictions = torch.cat([torch.arange(20) < hits for hits in (20, 10, 5, 18)]).long()
    metrics = scores_by_group(task, split, predictions)
    assert metrics.pop("group_accs") == {"v": 1, "w": 0.5, "x": 0.25, "y": 0.9}
    expected = {"acc": 0.6625, "worst_group_acc": 0.25, "mean_group_acc": 0.6625, "train_weighted_acc": 0.95}
    assert metrics == pytest.approx(expected, abs=1e-4)
