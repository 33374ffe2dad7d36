"""``asgdro report`` from Python."""

import os
from pathlib import Path

import pandas

from asgdro_plugin.api.calling import as_a_function
from asgdro_plugin.errors import match_name
from asgdro_plugin.reports.reading import report_of
from asgdro_plugin.reports.selection import DOMAIN_RULES


def report(
    dir: str | os.PathLike[str],
    *,
    against: str | None = None,
    selection: str | None = None,
    details: bool = False,
) -> pandas.DataFrame:
    """The rows of ``asgdro report --format json``, with accuracies in percent."""
    with as_a_function():
        rule = selection and match_name("selection", selection, [*DOMAIN_RULES, "validation"])
        return pandas.DataFrame(report_of(Path(dir), rule, against).rows(details))
