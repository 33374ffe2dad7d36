"""Small networks for small images."""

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


def mnist_cnn(channels: int, height: int, width: int) -> nn.Module:
    """DomainBed's network for digits: four convolutions with group norm, then the mean over the map."""
    layers: list[nn.Module] = []
    for filters, stride in ((64, 1), (128, 2), (128, 1), (128, 1)):
        convolution = nn.Conv2d(channels, filters, 3, stride, padding=1)
        layers.append(nn.Sequential(convolution, nn.ReLU(), nn.GroupNorm(8, filters)))
        channels = filters
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
