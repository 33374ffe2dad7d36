"""Small problems with known answers."""

import pytest
import torch
from torch import nn

from asgdro_plugin import ASGDRO


class Toy(nn.Module):
    """One group, (a, b) = (1, 2), loss 1.5a² + 0.5b², rho 0.5, SGD at 0.1."""

    def __init__(self, start=(1.0, 2.0), second_name="b", centre=0.0):
        super().__init__()
        self.a = nn.Parameter(torch.tensor(start[0]))
        self.register_parameter(second_name, nn.Parameter(torch.tensor(start[1])))
        self.second_name, self.centre = second_name, centre
        self.visited = []

    @property
    def second(self):
        return getattr(self, self.second_name)

    @property
    def point(self):
        return (self.a.item(), self.second.item())

    def forward(self, x):
        self.visited.append(self.point)
        return (1.5 * (self.a - self.centre) ** 2 + 0.5 * (self.second - self.centre) ** 2) * x


def robust_for(model, momentum=0.0, **options):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=momentum)
    return ASGDRO(model, optimizer, **{"num_groups": 1, "rho": 0.5, **options})


def step(robust, losses=None):
    return robust.step(losses or robust.model, torch.ones(1), groups=torch.zeros(1, dtype=torch.long))


def near(*values):
    return pytest.approx(values, abs=1e-4)


def small_network(batch_norm=False):
    middle = nn.BatchNorm1d(4) if batch_norm else nn.Identity()
    return nn.Sequential(nn.Linear(3, 4), middle, nn.Tanh(), nn.Linear(4, 2)).double()


def cross_entropy_of(model):
    return lambda x, y: nn.functional.cross_entropy(model(x), y, reduction="none")
