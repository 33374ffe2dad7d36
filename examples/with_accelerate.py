"""ASGDRO under Accelerate. Run it with `python`, or with `accelerate launch` for several processes."""

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

from asgdro_plugin.trainers.accelerate import AcceleratedASGDRO

torch.manual_seed(0)
x = torch.randn(512, 10)
examples = TensorDataset(x, (x[:, 0] > 0).long(), (x[:, 1] > 1).long())  # input, label, group

accelerator = Accelerator(gradient_accumulation_steps=2)
model = torch.nn.Linear(10, 2)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(examples, 16, shuffle=True))
robust = AcceleratedASGDRO(accelerator, model, optimizer, num_groups=2, rho=0.2)


def losses(x, y):
    return F.cross_entropy(model(x), y, reduction="none")


for epoch in range(3):
    for x, y, groups in loader:
        with accelerator.accumulate(model):
            result = robust.step(losses, x, y, groups=groups)  # None until the last batch of a step
    accelerator.print(f"Epoch {epoch}: loss {result.loss:.3f}")
accelerator.save_state("runs/accelerate")  # The group weights too
