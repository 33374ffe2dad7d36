"""Small networks for small images, quick on a CPU."""

import math

from torch import nn

FEATURES = 64
LARGEST_FINAL_MAP = 4
LARGEST_POOLED_MAP = 8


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


def small_cnn_bn(channels: int, height: int, width: int) -> nn.Module:
    """With batch norm. A first and a last convolution keep the map's size, and the last map is averaged."""
    halvings = max(0, math.ceil(math.log2(max(height, width) / LARGEST_POOLED_MAP)))
    layers: list[nn.Module] = []
    strides = [1, *[2] * halvings, 1]
    for place, stride in enumerate(strides, start=1):
        filters = FEATURES if place == len(strides) else min(8 * 2**place, FEATURES)
        convolution = nn.Conv2d(channels, filters, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(filters), nn.ReLU()]
        channels = filters
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


SMALL_CNNS = {"small_cnn": small_cnn, "small_cnn_bn": small_cnn_bn}
