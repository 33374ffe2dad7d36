"""A small network for small images, quick on a CPU."""

from torch import nn

FEATURES = 64
LARGEST_FINAL_MAP = 4


def small_cnn(channels: int, height: int, width: int) -> nn.Module:
    """3 × 3 convolutions that halve the map until it is at most 4 × 4, then one hidden layer."""
    stride = 2 if max(height, width) > 2 * LARGEST_FINAL_MAP else 1
    layers: list[nn.Module] = []
    filters = 16
    while not layers or max(height, width) > LARGEST_FINAL_MAP:
        layers += [nn.Conv2d(channels, filters, 3, stride, padding=1), nn.ReLU()]
        height, width = -(-height // stride), -(-width // stride)
        channels, filters, stride = filters, min(2 * filters, FEATURES), 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * width, FEATURES), nn.ReLU())
