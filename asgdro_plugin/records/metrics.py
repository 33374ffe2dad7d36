"""How a record's metrics are shown. Records hold fractions; people read percentages."""


def display_scale(metric: str) -> int:
    """100 for accuracies and F1. Correlations and errors stay as they are."""
    return 100 if "acc" in metric or "F1" in metric else 1


def decimals(metric: str) -> int:
    return 1 if display_scale(metric) == 100 else 3


def shown(metric: str, value: float | None) -> str:
    return "undefined" if value is None else f"{display_scale(metric) * value:.{decimals(metric)}f}"
