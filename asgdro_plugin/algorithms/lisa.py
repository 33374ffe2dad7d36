"""LISA (Yao et al., ICML 2022): mixup between examples that share either the label or the attribute."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from asgdro_plugin.algorithms.base.supervised import Supervised
from asgdro_plugin.config.distributions import one_of
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.grouped import Inputs, Task
from asgdro_plugin.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

    from asgdro_plugin.algorithms.methods.classifier import Classifier
    from asgdro_plugin.algorithms.methods.host import Host
    from asgdro_plugin.core.step import StepResult


def choose_partners(labels: Tensor, groups: Tensor, attributes: Tensor, *, same_label_first: bool) -> Tensor:
    """For each example, a random one of the preferred kind, else of the other kind, else itself."""
    import torch

    same_label = labels[:, None] == labels
    across_attributes = same_label & (groups[:, None] != groups)
    across_labels = ~same_label & (attributes[:, None] == attributes)
    if same_label_first:
        preferred, other = across_attributes, across_labels
    else:
        preferred, other = across_labels, across_attributes
    rank = 3 * preferred + 2 * other + torch.eye(len(labels))
    return (rank + torch.rand(rank.shape) / 2).argmax(1)


class LISA(Supervised):
    """Mixes examples that share either the label or the attribute (Yao et al., 2022)."""

    lisa_alpha: PositiveFloat = hparam(2.0, "Mixing shares are drawn from Beta(α, α)")
    lisa_same_label: float = hparam(one_of(0.5, 0.0, 0.5, 1.0), "How often it mixes one label", ge=0, le=1)

    usual_sampler = "balanced"

    def build(self, task: Task, host: Host | None = None) -> Classifier:
        if task.is_regression:
            raise UserError("LISA pairs examples by class, and this data set has none. Use ASGDRO.")
        if self.batch_norm == "per_group":
            raise UserError("LISA mixes groups, so it cannot normalise each by itself. Remove batch_norm.")
        return super().build(task, host)

    @classmethod
    def check_runs_in(cls, host: str) -> None:
        if host != "DomainBed":
            raise UserError(f"{host} does not say which attribute a group has. Run LISA with `asgdro train`.")
        super().check_runs_in(host)

    def learn(self, method: Classifier, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        import torch

        same_label_first = bool(torch.rand(()) < self.lisa_same_label)
        attributes = torch.tensor(method.task.domains)[groups]
        partners = choose_partners(targets.cpu(), groups, attributes, same_label_first=same_label_first)
        beta = torch.distributions.Beta(self.lisa_alpha, self.lisa_alpha)
        shares = beta.sample((len(groups),)).to(targets.device)

        def losses(rows: Tensor) -> Tensor:
            logits = method.mixed_outputs(inputs, rows, partners[rows], shares[rows])
            row_losses = self.losses(method, logits, targets[rows])
            partner_losses = self.losses(method, logits, targets[partners[rows]])
            return shares[rows] * row_losses + (1 - shares[rows]) * partner_losses

        return method.take_step(losses, torch.arange(len(groups)), groups=groups)
