"""``asgdro evaluate``"""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from tyro.conf import Positional

from asgdro_plugin.cli.models import ModelFlags
from asgdro_plugin.reporting.formats import drawn, in_markdown
from asgdro_plugin.reporting.tables import Table
from asgdro_plugin.serving.settings import Scoring

if TYPE_CHECKING:
    from asgdro_plugin.serving.scores import Evaluation

GROUPS_SHOWN = 50


@dataclass(frozen=True, kw_only=True)
class Options(Scoring, ModelFlags):
    """Score a run's model on labelled data: accuracy by group, with counts and 95% intervals."""

    data: Positional[str]
    """A table, an .npz, a folder of images in class folders, or the name of the run's own data set."""
    format: Literal["table", "markdown", "json"] = "table"
    """How to print the scores. JSON has fractions, and the others percent."""


def main(options: Options) -> None:
    from asgdro_plugin.serving.evaluation import evaluate

    settings = Scoring(**{name: getattr(options, name) for name in Scoring.__dataclass_fields__})
    scores = evaluate(options.model(), options.data, settings)
    if options.format == "json":
        print(json.dumps(scores.as_dict(), indent=2))
    else:
        print((drawn if options.format == "table" else in_markdown)([_table(scores)]), end="")


def _table(scores: "Evaluation") -> Table:
    def row(name: str, count: int, accuracy: float, interval: tuple[float, float]) -> list[str]:
        return [
            name,
            f"{count:,}",
            f"{100 * accuracy:.1f}",
            "{:.1f} to {:.1f}".format(*(100 * x for x in interval)),
        ]

    worst_first = sorted(scores.counts, key=scores.group_accs.__getitem__)
    rows = [
        row(
            name + " (not in training)" * (name in scores.new_groups),
            scores.counts[name],
            scores.group_accs[name],
            scores.intervals[name],
        )
        for name in worst_first[:GROUPS_SHOWN]
    ]
    title = f"Worst-group accuracy {scores.worst_group_acc:.1%}, average accuracy {scores.acc:.1%}"
    if len(worst_first) > GROUPS_SHOWN:
        title += f". The worst {GROUPS_SHOWN} of {len(worst_first):,} groups (--format json has all)"
    every = row("All examples", sum(scores.counts.values()), scores.acc, scores.acc_interval)
    return Table(title, ["Group", "Examples", "Accuracy (%)", "95% interval"], [*rows, every])
