"""ASGDRO in a plain PyTorch loop, against ERM, on data with a shortcut that fails for a minority."""

import torch
import torch.nn.functional as F
from torch import nn

from asgdro_plugin import ASGDRO


def make_data(size, agreement):
    """One noisy feature tells the class. A clean one agrees with it only some of the time."""
    y = torch.randint(2, (size,))
    shortcut = torch.where(torch.rand(size) < agreement, y, 1 - y)
    x = torch.stack([2 * y - 1 + 0.8 * torch.randn(size), 2 * shortcut - 1 + 0.1 * torch.randn(size)], dim=1)
    return x, y, 2 * y + shortcut


def train(x, y, groups, *, num_groups, rho):
    model = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    robust = ASGDRO(model, optimizer, num_groups=num_groups, rho=rho, eta=0.01)

    def losses(x, y):
        return F.cross_entropy(model(x), y, reduction="none")

    for _ in range(400):
        rows = torch.randint(len(x), (256,))
        robust.step(losses, x[rows], y[rows], groups=groups[rows])
    return model


torch.manual_seed(0)
x, y, groups = make_data(4000, agreement=0.95)
test_x, test_y, test_groups = make_data(4000, agreement=0.5)
models = {
    "ERM": train(x, y, torch.zeros_like(groups), num_groups=1, rho=0),
    "ASGDRO": train(x, y, groups, num_groups=4, rho=0.2),
}
for name, model in models.items():
    correct = (model(test_x).argmax(1) == test_y).float()
    worst = min(correct[test_groups == group].mean() for group in range(4))
    print(f"{name}: average {correct.mean():.1%}, worst group {worst:.1%}")
