import math

import pytest
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import affine

from asgdro_plugin.data.batches import seeded
from asgdro_plugin.datasets.benchmarks.jitter import moved
from tests.support import load_data


@pytest.mark.parametrize(
    ("degrees", "scale", "pixels"),
    [(0, 1.0, (0, 0)), (12, 1.0, (0, 0)), (-7, 1.1, (0, 0)), (0, 1.0, (2, -1))],
)
def test_each_image_moves_as_torchvision_moves_it_alone(degrees, scale, pixels):
    images = torch.zeros(2, 3, 28, 28)
    images[..., 6:-6, 6:-6] = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    moves = torch.tensor([[0, 1, 0, 0], [math.radians(degrees), scale, pixels[0] / 28, pixels[1] / 28]])
    alone = affine(images[1], -degrees, list(pixels), scale, [0.0], InterpolationMode.BILINEAR)
    torch.testing.assert_close(moved(images, *moves.T), torch.stack([images[0], alone]), atol=1e-4, rtol=0)


def test_jitter_moves_training_digits_alone_and_keeps_their_colour(mnist_dir):
    data = load_data("CMNIST", {"digit_jitter": 1}, data_dir=mnist_dir)
    rows, batches = data.train.rows[[0] * 8], []
    for seed in (0, 0, 1):
        with seeded(seed):
            batches.append(data.train.source.load(rows))
    assert torch.equal(batches[0], batches[1])
    assert len(torch.cat(batches[1:]).unique(dim=0)) == 16
    assert (batches[0].sum((2, 3)) > 0).tolist() == [torch.eye(3)[data.train.groups[0] % 2].tolist()] * 8
    assert not any(split.source.is_random for split in data.evaluation.values())


@pytest.mark.parametrize("hparams", [{}, {"digit_jitter": 1, "data_augmentation": False}])
def test_digits_stay_in_place_by_default_and_for_analysis(mnist_dir, hparams):
    data = load_data("CMNIST", hparams, data_dir=mnist_dir)
    assert data.train.source is data.evaluation["val"].source
