import numpy as np
import pytest
import torch

from asgdro_plugin.models.small_cnn import mnist_cnn
from tests.support import load_data

SETS = ["ColoredMNIST", "RotatedMNIST"]


def write_mnist(data_dir):
    """Noise in MNIST's files."""
    (raw := data_dir / "MNIST" / "raw").mkdir(parents=True)
    random = np.random.default_rng(0)
    for part, count in (("train", 100), ("t10k", 31)):
        for name, top, shape in (("images-idx3", 256, (count, 28, 28)), ("labels-idx1", 10, (count,))):
            header = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes()
            (raw / f"{part}-{name}-ubyte").write_bytes(
                header + random.integers(top, size=shape, dtype="u1").tobytes()
            )
    return data_dir


@pytest.mark.host
@pytest.mark.parametrize("name", SETS)
def test_they_are_the_hosts_under_seed_0(host, name, tmp_path):
    data = load_data(name, data_dir=write_mnist(tmp_path))
    torch.manual_seed(0)
    theirs = host.datasets.get_dataset_class(name)(str(tmp_path), [0], {})
    assert (data.task.input_shape, data.task.n_outputs) == (theirs.input_shape, theirs.num_classes)
    for number, environment in enumerate(theirs.datasets):
        halves = host.misc.split_dataset(
            environment, int(len(environment) * 0.2), host.misc.seed_hash(0, number)
        )
        for part, half in zip(("out", "in"), halves, strict=True):
            split = data.evaluation[f"env{number}_{part}"]
            expected = [tensor[half.keys] for tensor in environment.tensors]
            torch.testing.assert_close(
                [split.source.load(split.rows), split.targets], expected, atol=0, rtol=0
            )


@pytest.mark.host
def test_the_network_is_the_hosts(host):
    ours, theirs, x = mnist_cnn(2, 28, 28), host.networks.MNIST_CNN((2, 28, 28)), torch.rand(3, 2, 28, 28)
    for number in range(4):
        ours[number][0].load_state_dict(getattr(theirs, f"conv{number + 1}").state_dict())
    torch.testing.assert_close(ours(x), theirs(x))


def test_missing_files_are_named(asgdro, tmp_path):
    flags = ["--dataset", "RotatedMNIST", "--data_dir", tmp_path, "--output_dir", tmp_path / "run"]
    assert "--download fetches them" in asgdro("train", *flags, status=2).err
