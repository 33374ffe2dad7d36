from collections import Counter

import pytest
import torch

from asgdro_plugin import EnvironmentPartition
from asgdro_plugin.datasets.wilds.folders import open_dataset
from asgdro_plugin.datasets.wilds.recipes import RECIPES
from tests.core.toy import Toy, robust_for


@pytest.fixture
def load(wilds_data):
    return lambda name: open_dataset(RECIPES[name], wilds_data)


@pytest.mark.parametrize("name", RECIPES)
def test_equals_a_plain_count_of_the_training_rows(load, name):
    dataset = load(name)
    columns = [dataset.metadata_fields.index(field) for field in reversed(RECIPES[name].groupby)]
    sizes = Counter(map(tuple, dataset.get_subset("train").metadata_array[:, columns].tolist()))
    id_of = {key: i for i, key in enumerate(sorted(sizes))}
    partition = EnvironmentPartition.from_wilds(dataset)
    assert (partition.num_groups, partition.group_sizes) == (len(sizes), [sizes[key] for key in id_of])
    expected = [id_of.get(tuple(row), -1) for row in dataset.metadata_array[:, columns].tolist()]
    assert partition(dataset.metadata_array).tolist() == expected


def test_unseen_groups_cannot_be_trained_on(load):
    dataset, toy = load("camelyon17"), Toy()
    partition = EnvironmentPartition.from_wilds(dataset, "hospital")
    assert partition.names == ["hospital = 0", "hospital = 3", "hospital = 4"]
    groups = partition(dataset.get_subset("val").metadata_array[:1])
    with pytest.raises(ValueError, match=r"holds \[-1\]"):
        robust_for(toy, num_groups=3).step(toy, torch.ones(1), groups=groups)


@pytest.mark.parametrize("fields", [["background", "y"], ["y", "background"], ("y", "background", "y")])
def test_names_are_right_in_any_order(load, fields):
    partition = EnvironmentPartition.from_wilds(load("waterbirds"), fields)
    assert partition.names[1] == "y = landbird, background = water"
    # The second row has a background that does not exist. It must not pass for group 2.
    assert partition(torch.tensor([[1, 0, 1], [2, 0, 1]])).tolist() == [1, -1]


def test_subsets(load):
    dataset = load("waterbirds")
    train = dataset.get_subset("train")
    for same in (dataset, train, dataset.get_subset("val")):
        assert EnvironmentPartition.from_wilds(same).group_sizes == [2, 3, 4, 5]
    part = EnvironmentPartition.from_wilds(torch.utils.data.Subset(train, [0, 12, 13]))
    assert (part.group_sizes, part.names[1]) == ([1, 2], "y = waterbird, background = water")
    assert EnvironmentPartition.from_wilds(train, []).group_sizes == [14]


@pytest.mark.parametrize(
    ("fields", "message"),
    [(["contry"], "Did you mean 'country'.*urban, y, country"), (["y"], "negative or fractional")],
)
def test_bad_fields(load, fields, message):
    with pytest.raises(ValueError, match=message):
        EnvironmentPartition.from_wilds(load("poverty"), fields)
