"""What 4,000 groups cost: setting up for 500,000 rows, and the bookkeeping in a step."""

import statistics
import time
from types import SimpleNamespace

import numpy as np
import timm
import torch
import torch.nn.functional as F

from asgdro_plugin import ASGDRO, EnvironmentPartition
from asgdro_plugin.data.samplers import PerDomain
from asgdro_plugin.datasets.wilds.package import import_wilds

ROWS, GROUPS, BATCH, ROUNDS = 500_000, 4_000, 32, 15


class Metadata(SimpleNamespace):
    def __len__(self):
        return ROWS


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def set_up():
    partition = EnvironmentPartition.from_wilds(dataset, ["user", "y"])
    assert len(partition.names) == GROUPS
    groups = partition(dataset.metadata_array).numpy()
    return partition, PerDomain(0 * groups, groups, BATCH, seed=0)


def stepper(model, inputs):
    robust = ASGDRO(
        model, torch.optim.SGD(model.parameters(), 1e-3), GROUPS, group_sizes=partition.group_sizes
    )

    def step():
        metadata = dataset.metadata_array[sampler(0)]
        robust.step(
            lambda x, y: F.cross_entropy(model(x), y, reduction="none"),
            inputs,
            metadata[:, 1],
            groups=partition(metadata),
        )

    return step


torch.manual_seed(0)
import_wilds("wilds.common.grouper")
dataset = Metadata(
    metadata_array=torch.stack([torch.randint(GROUPS // 2, (ROWS,)), torch.randint(2, (ROWS,))], dim=1),
    metadata_fields=["user", "y"],
    metadata_map=None,
    split_array=np.zeros(ROWS),
    split_dict={"train": 0},
)
print(f"Partition, names and sampler: {statistics.median(seconds(set_up) for _ in range(5)):.2f} s")

partition, sampler = set_up()
# A whole step around a model of four weights is an upper bound on the bookkeeping.
bookkeeping = stepper(torch.nn.Linear(1, 2), torch.randn(BATCH, 1))
real = stepper(timm.create_model("resnet18", num_classes=2), torch.randn(BATCH, 3, 32, 32))
small, large = map(
    statistics.median, zip(*((seconds(bookkeeping), seconds(real)) for _ in range(ROUNDS)), strict=True)
)
print(f"Bookkeeping: at most {1000 * small:.1f} ms, {small / large:.2%} of a {1000 * large:.0f} ms step")
