"""Stopping a run whose steps keep being skipped."""

from dataclasses import dataclass

from asgdro_plugin.errors import UserError

MAX_SKIPPED_IN_A_ROW = 25


@dataclass
class DivergenceGuard:
    skipped_in_a_row: int = 0

    def count(self, *, skipped: bool) -> None:
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if skipped else 0
        if self.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise UserError(
                f"Training has diverged: the loss or gradient was not finite in {MAX_SKIPPED_IN_A_ROW} steps "
                "in a row. Lower lr or rho, set max_grad_norm, or look for NaN in the data. "
                "Other settings need a new output folder."
            )
