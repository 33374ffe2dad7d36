"""Filling the page's template."""

from asgdro_plugin.grouping import grouped
from asgdro_plugin.reports.html.drawing import rendered
from asgdro_plugin.reports.html.plots import plots_of
from asgdro_plugin.reports.results import Report
from asgdro_plugin.reports.tables import averages_of, selections_of, tables_of


def render(report: Report) -> str:
    sections = []
    for dataset, cells in grouped(report.cells, lambda cell: cell.dataset).items():
        own = Report(report.root, [run for run in report.runs if run.dataset == dataset], {}, cells)
        own.searches, own.against = [run for run in report.searches if run.dataset == dataset], report.against
        parts = {"tables": tables_of(own), "plots": plots_of(own), "selections": selections_of(own)}
        sections.append({"name": dataset, **parts})
    return rendered("page.html", report=report, sections=sections, averages=averages_of(report))
