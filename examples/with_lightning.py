"""ASGDRO in Lightning."""

import lightning
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

from asgdro_plugin.trainers.lightning import ASGDROModule


class Classifier(ASGDROModule):
    def __init__(self):
        super().__init__(num_groups=2, rho=0.2)
        self.network = torch.nn.Linear(10, 2)

    def losses(self, batch):  # In place of training_step
        x, y, _ = batch
        return F.cross_entropy(self.network(x), y, reduction="none")

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.05)


torch.manual_seed(0)
x = torch.randn(512, 10)
examples = TensorDataset(x, (x[:, 0] > 0).long(), (x[:, 1] > 1).long())  # input, label, group

model = Classifier()
trainer = lightning.Trainer(max_epochs=3, accumulate_grad_batches=2, default_root_dir="runs/lightning")
trainer.fit(model, DataLoader(examples, 16, shuffle=True))
print(f"Loss {trainer.callback_metrics['train_loss']:.3f}, group weights {model.robust.group_weights}")
