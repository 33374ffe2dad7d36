"""The step as one of WILDS' ``SingleModelAlgorithm`` classes. It is mixed into that class at run time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from asgdro_plugin.core.step import ASGDRO
from asgdro_plugin.data.loading import to_device
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Hparams
from asgdro_plugin.methods.divergence import DivergenceGuard

Batch = Sequence[Any]  # Inputs, targets and metadata


class Adapter(nn.Module):
    # The host's, which nn.Module would type as tensors.
    grouper: Any
    loss: Any
    model: Any
    optimizer: Any
    device: Any
    log_dict: Any
    logged_fields: Any
    max_grad_norm: Any
    gradient_accumulation_steps: Any
    get_model_output: Any
    sanitize_dict: Any
    step_schedulers: Any
    update_log: Any

    def __init__(self, settings: Hparams, group_sizes: Tensor, **hosts: Any) -> None:
        super().__init__(**hosts)
        self.logged_fields += ["group_weight", "skipped"]
        accumulates = self.gradient_accumulation_steps > 1
        self.robust = ASGDRO(
            self.model,
            self.optimizer,
            self.grouper.n_groups,  # The host's own ids, as its logs need. Unseen groups have size 0.
            group_sizes=group_sizes,
            rho=settings.rho,
            eta=settings.groupdro_eta,
            adjustment=settings.adjustment,
            adaptive=settings.adaptive,
            perturbation=settings.perturbation,
            micro_batch=settings.micro_batch or (settings.batch_size if accumulates else None),
            max_grad_norm=self.max_grad_norm or None,
            max_groups=self.grouper.n_groups,
        )
        self.group_weights = self.robust.weights  # A submodule, so that the host's checkpoints hold it.
        self._guard = DivergenceGuard()
        self._waiting: list[Batch] = []

    def process_batch(self, batch: Batch, unlabeled_batch: Any = None) -> dict[str, Any]:
        results = super().process_batch(batch)  # type: ignore[misc]
        return {**results, "group_weight": self.robust.group_weights, "skipped": 0.0}

    def objective(self, results: dict[str, Any]) -> Tensor:
        """For the host's evaluation, so it changes nothing."""
        arguments = (results["y_pred"], results["y_true"], results["g"], self.grouper.n_groups)
        group_losses: Tensor = self.loss.compute_group_wise(*arguments, return_dict=False)[0]
        return group_losses @ self.robust.group_weights.to(group_losses)

    def update(self, batch: Batch, unlabeled_batch: Any = None, is_epoch_end: bool = False) -> Any:
        """Accumulated batches wait, and make one step together: the ascent must see them all."""
        self._waiting.append(batch)
        if len(self._waiting) < self.gradient_accumulation_steps and not is_epoch_end:
            results = self._preview(batch)
        else:
            waiting, self._waiting = self._waiting, []
            results = self._step(batch if len(waiting) == 1 else _joined(waiting), logged=len(batch[2]))
        self.update_log(results)
        return self.sanitize_dict(results)

    @torch.no_grad()
    def _preview(self, batch: Batch) -> dict[str, Any]:
        """The host wants each batch's outputs at once. In eval mode they leave batch norm alone."""
        self.model.eval()
        try:
            results = self.process_batch(batch)
        finally:
            self.model.train()
        return {**results, "objective": self.objective(results).item()}

    def _step(self, batch: Batch, logged: int) -> dict[str, Any]:
        """Returns the results for the last ``logged`` examples, with their outputs before perturbation."""
        inputs, targets = to_device(batch[0], self.device), to_device(batch[1], self.device)
        groups = self.grouper.metadata_to_group(batch[2])
        scale = _label_scale(targets, groups) if self._has_many_labels() else None
        outputs: dict[int, Any] = {}

        def losses(rows: Tensor) -> Tensor:
            x, y = (inputs, targets) if len(rows) == len(groups) else _sliced(inputs, targets, rows)
            predicted = self.get_model_output(x, y)
            unperturbed = predicted.detach() if isinstance(predicted, Tensor) else predicted
            for row, output in zip(rows.tolist(), unperturbed, strict=True):
                outputs.setdefault(row, output)
            if scale is None:
                per_example: Tensor = self.loss._compute_element_wise(predicted, y)
                return per_example
            per_label, owners = self.loss.compute_flattened(predicted, y, return_dict=False)
            sums: Tensor = predicted.new_zeros(len(rows)).index_add(0, owners, per_label)
            return sums * scale[rows]

        result = self.robust.step(losses, torch.arange(len(groups)), groups=groups)
        self._guard.count(skipped=result.skipped)
        if not result.skipped:
            self.step_schedulers(is_epoch=False, metrics=self.log_dict, log_access=False)
        last = slice(len(groups) - logged, None)
        if len(outputs) < len(groups):  # A skipped step may have stopped early.
            return {**self._preview([part[last] for part in batch]), "skipped": 1.0}
        ordered = [outputs[row] for row in range(len(groups))[last]]
        return {
            "g": groups[last].to(self.device),
            "y_true": targets[last],
            "y_pred": torch.stack(ordered) if isinstance(ordered[0], Tensor) else ordered,
            "metadata": batch[2][last],
            "objective": result.loss.item(),
            "group_weight": result.group_weights,
            "skipped": float(result.skipped),
        }

    def _has_many_labels(self) -> bool:
        return not hasattr(self.loss, "_compute_element_wise")


def _label_scale(targets: Tensor, groups: Tensor) -> Tensor:
    """WILDS averages a multi-task loss over a group's labels, where the step averages over its examples."""
    labels = (~targets.isnan()).flatten(1).sum(1).cpu()
    examples_per_label = groups.bincount() / groups.bincount(labels.float()).clamp(min=1)
    return examples_per_label[groups].to(targets.device)


def _require_tensors(*parts: Any) -> None:
    if not all(isinstance(part, Tensor) for part in parts):
        raise UserError(
            "This data set's batches are not plain tensors, so ASGDRO cannot join or slice them. "
            "Remove --gradient_accumulation_steps, --micro_batch and --perturbation."
        )


def _joined(batches: Sequence[Batch]) -> Batch:
    _require_tensors(*batches[0])
    return [torch.cat(parts) for parts in zip(*batches, strict=True)]


def _sliced(inputs: Any, targets: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
    _require_tensors(inputs, targets)
    return inputs[rows], targets[rows]
