"""The report that a user asked for, with its warnings given, or an error if it would be empty."""

import logging
from pathlib import Path

from asgdro_plugin.errors import UserError
from asgdro_plugin.reports.results import Report, build_report

log = logging.getLogger(__name__)


def report_of(root: Path, selection: str | None, against: str | None) -> Report:
    report = build_report(root.expanduser(), selection, is_compared=against is not None)
    if against is not None and report.cells:
        from asgdro_plugin.reports.comparison import compare  # It loads SciPy and torch.

        compare(report, against)
    for warning in report.warnings:
        log.warning("%s", warning)
    if not report.cells:
        lacking = report.lacking if selection else []
        rule = f" under {selection} selection" if selection else ""
        remedy = "That takes a finished run with labelled test data: of domains, a single test environment."
        if selection and report.runs and not lacking:
            remedy = "validation is the rule for fixed splits, the others for domains. Remove --selection."
        raise UserError(f"No run under {root} can be scored{rule} yet. {' '.join(lacking) or remedy}")
    return report
