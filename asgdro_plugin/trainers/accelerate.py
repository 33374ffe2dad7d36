"""The step under Hugging Face Accelerate."""

import warnings
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from asgdro_plugin.core.batch import LossFunction
from asgdro_plugin.core.step import ASGDRO, StepResult
from asgdro_plugin.errors import UserError, require_extra
from asgdro_plugin.trainers.setups import check_accelerator, check_options, unwrapped

require_extra("accelerate", "accelerate")

from accelerate import Accelerator  # noqa: E402


class AcceleratedASGDRO(ASGDRO):
    """``ASGDRO`` for a prepared model and optimiser. ``accelerator.save_state`` saves it too."""

    def __init__(
        self,
        accelerator: Accelerator,
        model: nn.Module,
        optimizer: Optimizer,
        num_groups: int,
        **options: Any,
    ) -> None:
        check_accelerator(accelerator)
        check_options(options, scaler='Accelerator(mixed_precision="fp16")')
        is_shared = any(isinstance(part, DistributedDataParallel) for part in model.modules())
        if accelerator.num_processes > 1 and not is_shared:
            raise UserError(
                "Each process would train alone. Pass the model that accelerator.prepare returned."
            )
        # Accelerate's wrapper would unscale the gradients a second time.
        super().__init__(model, unwrapped(optimizer), num_groups, scaler=accelerator.scaler, **options)
        self._accelerator = accelerator
        accelerator.register_for_checkpointing(self)

    def step(  # type: ignore[override]
        self, losses: LossFunction, *batch: Any, groups: Tensor | Sequence[int]
    ) -> StepResult | None:
        """None for a batch that ``accelerator.accumulate`` keeps for a later step."""
        if self._accelerator.sync_gradients:
            return super().step(losses, *batch, groups=groups)
        self.accumulate(*batch, groups=groups)
        return None

    def state_dict(self) -> dict[str, Any]:
        if self._accumulated:
            warnings.warn(
                f"{len(self._accumulated)} accumulated batch(es) are not saved, so a resumed run would lack "
                "them. Save when accelerator.sync_gradients is true.",
                RuntimeWarning,
                stacklevel=2,
            )
        return super().state_dict()
