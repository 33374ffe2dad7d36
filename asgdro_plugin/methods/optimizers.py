"""The optimiser that the hyperparameters describe."""

import torch
from torch import nn

from asgdro_plugin.hparams import Hparams


def build_optimizer(network: nn.Module, hparams: Hparams) -> torch.optim.Optimizer:
    parameters = list(network.parameters())
    if hparams.optimizer == "sgd":
        return torch.optim.SGD(parameters, hparams.lr, hparams.momentum, weight_decay=hparams.weight_decay)
    adam = torch.optim.AdamW if hparams.optimizer == "adamw" else torch.optim.Adam
    return adam(parameters, hparams.lr, weight_decay=hparams.weight_decay, amsgrad=hparams.amsgrad)
