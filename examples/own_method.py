"""A method of your own: ASGDRO with label smoothing.

export ASGDRO_PLUGINS=examples/own_method.py
asgdro train --dataset ColoredDigits --algorithm SmoothedASGDRO --output_dir runs/smoothed
"""

import torch.nn.functional as F

from asgdro_plugin.plugins import ASGDRO, UserError, between, hparam, register_algorithm


@register_algorithm
class SmoothedASGDRO(ASGDRO):
    smoothing: float = hparam(between(0.1, 0.0, 0.2), "The share of a label that is spread", ge=0, lt=1)

    def build(self, task, host=None):
        if task.is_regression:
            raise UserError("SmoothedASGDRO smooths class labels, and this data set has none. Use ASGDRO.")
        return super().build(task, host)

    def losses(self, method, outputs, targets):
        return F.cross_entropy(outputs, targets, reduction="none", label_smoothing=self.smoothing)
