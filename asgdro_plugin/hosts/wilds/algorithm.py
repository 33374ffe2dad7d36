"""A method as one of WILDS' ``SingleModelAlgorithm`` classes. It is mixed into that class at run time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.methods.host import Host
from asgdro_plugin.data.batches import to_device
from asgdro_plugin.data.grouped import Inputs, Task
from asgdro_plugin.errors import UserError
from asgdro_plugin.hosts.driving import Driving
from asgdro_plugin.models.modes import evaluating

Batch = Sequence[Any]  # Inputs, targets and metadata
NOT_TENSORS = (
    "This data set's batches are not plain tensors, so they cannot be joined or sliced. "
    "Remove --gradient_accumulation_steps, --micro_batch, --ascent_fraction and --perturbation."
)


class _Trainer(Host):
    """The trainer's model, optimiser and loss. It keeps each example's first output for the logs."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter

    def network(self, *_: object) -> Any:
        return self._adapter.model

    def optimizer(self, *_: object) -> Any:
        return self._adapter.optimizer

    def begin(self, inputs: Any, targets: Any, groups: Tensor) -> None:
        self._inputs, self._targets, self._groups = inputs, targets, groups
        self.first_outputs: dict[int, Any] = {}

    def outputs(self, call: Callable[[Inputs], Tensor], inputs: Inputs, rows: Tensor) -> Any:
        self._rows = rows
        if inputs is None and len(rows) < len(self._groups):
            raise UserError(NOT_TENSORS)
        predicted = (
            self._adapter.get_model_output(self._inputs, self._targets) if inputs is None else call(inputs)
        )
        if isinstance(predicted, Tensor):
            predicted = predicted.float()  # The host's losses and metrics know no other precision.
        detached = predicted.detach() if isinstance(predicted, Tensor) else predicted
        self.first_outputs = dict(zip(rows.tolist(), detached, strict=True)) | self.first_outputs
        return predicted

    def losses(self, outputs: Any, targets: Any) -> Any:
        loss, targets = self._adapter.loss, self._targets if targets is None else targets
        if hasattr(loss, "_compute_element_wise"):
            return loss._compute_element_wise(outputs, targets)
        # WILDS averages a multi-task loss over a group's labels, where the step averages over its examples.
        per_label, owners = loss.compute_flattened(outputs, targets, return_dict=False)
        groups = self._groups if self._adapter.method.weighted_groups else 0 * self._groups
        labels = (~self._targets.isnan()).flatten(1).sum(1).cpu()
        scale = (groups.bincount() / groups.bincount(labels.float()).clamp(min=1))[groups[self._rows]]
        return outputs.new_zeros(len(targets)).index_add(0, owners, per_label) * scale.to(targets.device)


class Adapter(Driving):
    # The host's, which nn.Module would type as tensors.
    grouper: Any
    loss: Any
    model: Any
    device: Any
    log_dict: Any
    schedulers: Any
    logged_fields: Any
    gradient_accumulation_steps: Any
    sanitize_dict: Any
    step_schedulers: Any
    update_log: Any

    def __init__(self, algorithm: Algorithm, task: Task, **hosts: Any) -> None:
        super().__init__(**hosts)
        self._trainer, self._waiting = _Trainer(self), list[Batch]()
        self.drive(algorithm.build(task, self._trainer))
        self.to(self.device)
        if any(self.schedulers) and self.method.optimizer is not self.optimizer:
            raise UserError(
                "WILDS' scheduler cannot drive the algorithm's own optimiser. Use `asgdro train`."
            )
        self.logged_fields += ["group_weight"] * bool(self.method.weighted_groups) + ["skipped"]

    def _takes(self, inputs: Any) -> bool:
        """Detection and graphs go through the host's own call, whole."""
        return isinstance(inputs, Tensor) and not self.model.needs_y

    def get_model_output(self, x: Any, y_true: Any) -> Any:
        return self.method(x) if self._takes(x) else super().get_model_output(x, y_true)  # type: ignore[misc]

    def process_batch(self, batch: Batch, unlabeled_batch: Any = None) -> dict[str, Any]:
        results = super().process_batch(batch)  # type: ignore[misc]
        return {**results, "group_weight": self.method.current_group_weights, "skipped": 0.0}

    def objective(self, results: dict[str, Any]) -> Any:
        """For the host's evaluation, so it changes nothing."""
        if not self.method.weighted_groups:
            return self.loss.compute(results["y_pred"], results["y_true"], return_dict=False)
        arguments = (results["y_pred"], results["y_true"], results["g"], self.grouper.n_groups)
        group_losses = self.loss.compute_group_wise(*arguments, return_dict=False)[0]
        return group_losses @ self.method.current_group_weights.to(group_losses)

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
        with evaluating(self.model):
            results = self.process_batch(batch)
        return {**results, "objective": self.objective(results).item()}

    def _step(self, batch: Batch, logged: int) -> dict[str, Any]:
        """Returns the results for the last ``logged`` examples, each with the output of its first pass."""
        inputs, targets = to_device(batch[0], self.device), to_device(batch[1], self.device)
        groups = self.grouper.metadata_to_group(batch[2])
        self._trainer.begin(inputs, targets, groups)
        labels: Any = targets if isinstance(targets, Tensor) else None
        result = self.method.update(inputs if self._takes(inputs) else None, labels, groups)
        outputs = self._trainer.first_outputs
        if not result.skipped:
            self.step_schedulers(is_epoch=False, metrics=self.log_dict, log_access=False)
        last = slice(len(groups) - logged, None)
        if len(outputs) < len(groups):  # The step stopped early, or has passes of its own.
            whole = logged == len(groups)
            previewed = self._preview(batch if whole else [part[last] for part in batch])
            return {**previewed, "skipped": float(result.skipped)}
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


def _joined(batches: Sequence[Batch]) -> Batch:
    if not all(isinstance(part, Tensor) for part in batches[0]):
        raise UserError(NOT_TENSORS)
    return [torch.cat(parts) for parts in zip(*batches, strict=True)]
