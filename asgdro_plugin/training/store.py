"""Where a fit keeps its work."""

from copy import deepcopy
from typing import Any

from asgdro_plugin.training.records import Record
from asgdro_plugin.training.selection import selected_record
from asgdro_plugin.training.state import FitState


class Store:
    """This one holds the selected model in memory. A run's folder is another."""

    def __init__(self) -> None:
        self._selected: dict[str, Any] = {}

    def labels(self) -> Record:
        """What each record says beside its scores."""
        return {}

    def save(self, state: FitState) -> None:
        """Called at each checkpoint, by all processes."""
        if state.is_recorded and selected_record(state.records) is state.records[-1]:
            self.replace_selected(deepcopy(state.model_state()))

    def selected(self) -> dict[str, Any]:
        """The ``model_state`` of the best record so far."""
        return self._selected

    def replace_selected(self, model: dict[str, Any]) -> None:
        self._selected = model

    def is_unpromising(self, state: FitState, records: list[Record]) -> bool:
        """Whether to stop early, as a search's pruning does."""
        return False
