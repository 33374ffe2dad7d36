"""Filling the page's template."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from asgdro_plugin import __version__
from asgdro_plugin.reporting.html.plots import plots_of
from asgdro_plugin.reporting.results import Report
from asgdro_plugin.reporting.runs import grouped
from asgdro_plugin.reporting.tables import averages_of, selections_of, tables_of


def render(report: Report) -> str:
    sections = []
    for dataset, cells in grouped(report.cells, lambda cell: cell.dataset).items():
        own = Report(report.root, [run for run in report.runs if run.dataset == dataset], {}, cells)
        own.searches, own.against = [run for run in report.searches if run.dataset == dataset], report.against
        parts = {"tables": tables_of(own), "plots": plots_of(own), "selections": selections_of(own)}
        sections.append({"name": dataset, **parts})
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template("page.html")
    return page.render(report=report, sections=sections, averages=averages_of(report), version=__version__)
