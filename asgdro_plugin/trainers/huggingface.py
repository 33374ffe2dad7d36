"""The step inside Hugging Face's ``Trainer``, which goes on clipping, stepping, scheduling and saving."""

import warnings
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import Trainer
from transformers.trainer import OPTIMIZER_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR
from transformers.utils.versions import require_version

from asgdro_plugin.core.step import ASGDRO
from asgdro_plugin.errors import UserError, require_extra
from asgdro_plugin.trainers.setups import STEP_OPTIONS, check_accelerator, check_options, unwrapped

require_extra("huggingface", "accelerate")
require_version(
    "transformers>=4.57.1", "Older Trainers may split the end of an epoch into other steps. Upgrade it."
)

STATE_KEY, STATE_FILE = "asgdro", "asgdro.pt"
OWN_LOSS = "Training would ignore your loss, as it needs one for each example. Override `losses`."
CALLS_CHECKED, LOSS_TOLERANCE = 20, 0.02
"""The first calls compare the model's own loss with ours, within the rounding of bf16."""


def _require_classes(holds: bool) -> None:
    if not holds:
        raise UserError(
            "The usual loss needs logits of shape (examples, classes), and one whole number an example "
            "as `labels`. For another task, override `losses` to return one loss an example."
        )


class ASGDROTrainer(Trainer):
    """It takes ``Trainer``'s arguments, ``num_groups``, and the options of ``ASGDRO``.

    Each training example has its group's id under ``group_column``. Override ``losses`` for any task but
    classification with one label an example.
    """

    robust: ASGDRO
    """The step, once training has begun."""
    _signature_columns: Any

    def __init__(self, *arguments: Any, num_groups: int, group_column: str = "group", **options: Any) -> None:
        self._options = {name: options.pop(name) for name in STEP_OPTIONS if name in options}
        check_options(self._options, scaler="bf16=True", max_grad_norm="TrainingArguments' max_grad_norm")
        self.num_groups, self.group_column = num_groups, group_column
        self._checks_left = CALLS_CHECKED
        super().__init__(*arguments, **options)
        check_accelerator(self.accelerator)
        if self.args.fp16:
            raise UserError("The Trainer's loss scaler cannot follow two passes. Use bf16=True, or float32.")
        if "lomo" in self.args.optim or "layerwise" in self.args.optim:
            raise UserError(
                "This optimiser moves the weights during each backward pass. Choose another optim."
            )
        has_own_loss = self.compute_loss_func or type(self).compute_loss is not Trainer.compute_loss
        if has_own_loss and type(self).losses is ASGDROTrainer.losses:
            raise UserError(OWN_LOSS)

    def losses(self, model: nn.Module, inputs: dict[str, Any]) -> Tensor:
        """One for each example."""
        inputs = dict(inputs)
        smoothing = self.args.label_smoothing_factor
        is_checked = self._checks_left > 0 and "labels" in self.label_names and not smoothing
        labels: Any = inputs.get("labels") if is_checked else inputs.pop("labels", None)
        _require_classes(labels is not None and labels.ndim == 1 and not labels.is_floating_point())
        outputs = model(**inputs)
        logits = outputs["logits"] if isinstance(outputs, dict) else getattr(outputs, "logits", outputs)
        _require_classes(isinstance(logits, Tensor) and logits.ndim == 2 and logits.shape[1] > 1)
        losses = F.cross_entropy(logits.float(), labels, reduction="none", label_smoothing=smoothing)
        if is_checked and isinstance(outputs, dict) and outputs.get("loss") is not None:
            self._checks_left -= 1
            if abs(outputs["loss"].float().mean() - losses.mean()) > LOSS_TOLERANCE * losses.mean() + 1e-4:
                raise UserError(f"The model computes another loss than cross-entropy. {OWN_LOSS}")
        return losses

    def create_optimizer(self, *arguments: Any, **options: Any) -> Any:
        optimizer = super().create_optimizer(*arguments, **options)
        plain = unwrapped(optimizer)
        if not hasattr(self, "robust") or self.robust.optimizer is not plain:
            assert self.model is not None
            self.robust = ASGDRO(self.model, plain, self.num_groups, **self._options)
            # In the optimiser's state it is saved and restored with every whole checkpoint.
            plain.register_state_dict_post_hook(
                lambda _, state: state | {STATE_KEY: self.robust.state_dict()}
            )
            plain.register_load_state_dict_pre_hook(lambda _, state: self._restore(state))
        return optimizer

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        """``save_only_model`` drops the optimiser's state, so the group weights get a file of their own."""
        if self.args.save_only_model and self.args.should_save:
            folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            state = self.robust.state_dict()
            state.pop("momentum", None)  # It is as large as the model.
            torch.save({STATE_KEY: state}, folder / STATE_FILE)
        super()._save_checkpoint(model, trial)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint and not Path(checkpoint, OPTIMIZER_NAME).exists():
            file = Path(checkpoint, STATE_FILE)
            self._restore(torch.load(file, "cpu", weights_only=True) if file.exists() else {})

    def _restore(self, state: dict[str, Any]) -> None:
        if STATE_KEY in state:
            self.robust.load_state_dict(state[STATE_KEY])
        else:
            warnings.warn("The checkpoint has no group weights, so they start equal.", stacklevel=2)

    def training_step(self, model: nn.Module, inputs: dict[str, Any], *_: Any, **__: Any) -> Tensor:
        if self.group_column not in inputs:
            raise UserError(
                f"The batch has no {self.group_column!r}, only: {', '.join(inputs)}. Give each example its "
                "group's id under that name and let the collator keep it, or set group_column."
            )
        model.train()
        if callable(train := getattr(self.optimizer, "train", None)):  # A schedule-free one has modes.
            train()
        groups, batch = inputs[self.group_column], self._prepare_inputs(self._without_groups(inputs))
        if not self.accelerator.sync_gradients:
            self.robust.accumulate(batch, groups=groups)
            return torch.zeros((), device=self.args.device)
        if self.robust.model is not model:
            self.robust.share_with(model)

        def losses(batch: dict[str, Any]) -> Tensor:
            with self.compute_loss_context_manager():
                return self.losses(model, batch)

        result = self.robust.backward(losses, batch, groups=groups)
        return result.loss.to(self.args.device)

    def prediction_step(self, model: nn.Module, inputs: dict[str, Any], *rest: Any, **options: Any) -> Any:
        return super().prediction_step(model, self._without_groups(inputs), *rest, **options)

    def _without_groups(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in inputs.items() if name != self.group_column}

    def _set_signature_columns_if_needed(self) -> None:
        """The Trainer drops every other column."""
        super()._set_signature_columns_if_needed()
        self._signature_columns = list(dict.fromkeys([*(self._signature_columns or ()), self.group_column]))
