"""The step inside Lightning, whose automatic optimisation goes on counting, clipping and scheduling."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from asgdro_plugin.core.step import ASGDRO
from asgdro_plugin.errors import UserError, require_extra
from asgdro_plugin.trainers.setups import check_options, sharded

require_extra("lightning", "lightning")

from lightning.pytorch import Callback, LightningModule, Trainer  # noqa: E402
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy  # noqa: E402


class ASGDROModule(LightningModule, ABC):
    """Write ``losses`` in place of ``training_step``. ``options`` are those of ``ASGDRO``."""

    robust: ASGDRO
    """The step, once training has begun."""

    def __init__(self, num_groups: int, **options: Any) -> None:
        super().__init__()
        check_options(options, scaler='precision="bf16-mixed"', max_grad_norm="gradient_clip_val")
        self._passes = _Passes(num_groups, options)

    @abstractmethod
    def losses(self, batch: Any) -> Tensor:
        """One for each example of a batch, or of a slice of one. It is called several times a step."""

    def groups(self, batch: Any) -> Tensor:
        """Each example's group id."""
        if isinstance(batch, Mapping) and "group" in batch:
            return torch.as_tensor(batch["group"])
        if isinstance(batch, list | tuple) and len(batch) > 2:
            return torch.as_tensor(batch[-1])
        raise UserError(
            'Give batches as (input, label, group) or as a dict with "group", or override `groups`.'
        )

    def configure_callbacks(self) -> list[Callback]:
        return [self._passes]

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        """The passes come in ``backward``. Lightning needs a loss now, so it gets the last step's."""
        if self._passes not in self.trainer.callbacks:  # type: ignore[attr-defined]
            raise UserError(
                "Nothing would train, as the trainer lacks this module's callback. If you override "
                "configure_callbacks, add super()'s to yours. Tuner.lr_find removes it, and so cannot be "
                "used."
            )
        self._passes.batches.append(batch)
        return torch.as_tensor(self._passes.last_loss, device=self.device).clone().requires_grad_()

    def backward(self, loss: Tensor, *_: Any, **__: Any) -> None:
        """Both passes, here so that every hook after Lightning's backward finds the gradient."""
        if not self.trainer.fit_loop._should_accumulate():
            self._passes.run(self.trainer, self)


class _Passes(Callback):
    """The step and its waiting batches. As a callback it survives any hook that a user overrides."""

    def __init__(self, num_groups: int, options: dict[str, Any]) -> None:
        self._num_groups, self._options = num_groups, options
        self._state: dict[str, Any] = {}
        self._robust: ASGDRO | None = None
        self.batches: list[Any] = []
        self.last_loss: Tensor | float = 0.0

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        self._state, self._robust, self.batches = {}, None, []  # Like the optimiser, it starts afresh.
        strategy = trainer.strategy
        if type(strategy) not in (SingleDeviceStrategy, DDPStrategy):
            raise sharded(type(strategy).__name__)
        if getattr(trainer.precision_plugin, "scaler", None):
            raise UserError('Lightning\'s loss scaler cannot follow two passes. Use precision="bf16-mixed".')
        if type(module).training_step is not ASGDROModule.training_step or not module.automatic_optimization:
            raise UserError("ASGDROModule makes the step itself. Move your training_step's loss to `losses`.")
        if type(module).backward is not ASGDROModule.backward:
            raise UserError("ASGDROModule makes the passes in `backward`. Move yours to on_after_backward.")

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        model = trainer.strategy.model
        if isinstance(model, DistributedDataParallel):
            model.require_backward_grad_sync = False  # The step sums the gradients itself.
        assert model is not None
        module.robust = self._robust = ASGDRO(model, trainer.optimizers[0], self._num_groups, **self._options)
        if self._state:
            self._robust.load_state_dict(self._state)

    def run(self, trainer: Trainer, module: Any) -> None:
        def losses(batch: Any) -> Tensor:
            with trainer.precision_plugin.forward_context():
                return module.losses(batch)  # type: ignore[no-any-return]

        (*earlier, last), self.batches = self.batches, []
        for batch in earlier:
            module.robust.accumulate(batch, groups=module.groups(batch))
        result = module.robust.backward(losses, last, groups=module.groups(last))
        if not result.skipped:
            self.last_loss = result.loss
            module.log("train_loss", result.loss, prog_bar=True)

    def state_dict(self) -> dict[str, Any]:
        return self._robust.state_dict() if self._robust else self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = state
