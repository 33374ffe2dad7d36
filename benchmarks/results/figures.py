"""The files in docs/results. Each line holds one row of a table, trial by trial."""

import json
from pathlib import Path
from statistics import fmean

from asgdro_plugin.grouping import grouped
from asgdro_plugin.reports.comparison import compare
from asgdro_plugin.reports.curvature import POOLS
from asgdro_plugin.reports.results import AVERAGE, build_report, validation_picks
from asgdro_plugin.reports.rows import pooled
from asgdro_plugin.reports.runs import load_runs
from asgdro_plugin.runs.sweep_manifest import jobs_not_started
from asgdro_plugin.training.selection import validation_score

FOLDER = Path(__file__).parents[2] / "docs" / "results"
REFERENCES = ("GroupDRO", "balanced ERM")
HIDDEN = ", hidden layer"
ON_VALIDATION = ("acc", "worst_group_acc", "adj_acc_avg", "acc_wg")
PLACES = 6  # With three, 1,334 of 1,336 would be kept as 99.85 and shown as 99.8.


def write(name, rows, *, add=False):
    if add:
        earlier = read(name)
        rows = earlier | {row: _joined(earlier.get(row), figures) for row, figures in rows.items()}
    lines = (json.dumps({"row": row, **figures}) + "\n" for row, figures in rows.items())
    (FOLDER / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")


def _joined(earlier, piece):
    """A piece with some held-out domains joins its row, which gets a mean once it has them all."""
    if earlier is None or "domains_to_run" not in piece:
        return piece
    if earlier["trials"] != piece["trials"]:
        raise SystemExit(f"{earlier['row']} is recorded with other trials. Run the same ones in every piece.")
    row = piece | {key: earlier[key] | piece[key] for key in ("test", "validation", "winner")}
    # An interval belongs to the predictions that it came from.
    for reference, by_domain in earlier["over_examples"].items():
        kept = {env: ends for env, ends in by_domain.items() if env not in (*piece["test"], AVERAGE)}
        row["over_examples"][reference] = kept | row["over_examples"].get(reference, {})
    row["test"].pop(AVERAGE, None)
    if to_run := [env for env in row.pop("domains_to_run") if env not in row["test"]]:
        return row | {"domains_to_run": to_run}
    row["test"][AVERAGE] = [round(fmean(trial), PLACES) for trial in zip(*row["test"].values(), strict=True)]
    return row


def read(name):
    lines = (FOLDER / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return {row["row"]: row for row in map(json.loads, lines)}


def references_of(name, rows):
    """A row with a hidden layer is compared with rows that have it too."""
    alike = (reference + HIDDEN * name.endswith(HIDDEN) for reference in REFERENCES)
    return dict(zip(REFERENCES, (each if each in rows else None for each in alike), strict=True))


def report_of(runs):
    report = build_report(runs, is_compared=True)
    report.cells = [cell for cell in report.cells if cell.selection in ("validation", "training_domain")]
    if report.left_out or len({cell.dataset for cell in report.cells}) != 1:
        raise SystemExit("\n".join([f"{runs} must be one finished sweep on one data set.", *report.warnings]))
    return report


def accuracies(runs):
    report = report_of(runs)
    by_row = grouped(report.cells, lambda cell: cell.example.variant)
    rows = {name: _row(cells, report) for name, cells in by_row.items()}
    for reference in {each for name in rows for each in references_of(name, rows).values() if each}:
        compare(report, reference)
        for cell in report.cells:
            name, interval = cell.example.variant, cell.difference and cell.difference.over_examples
            if interval and name != reference and reference in references_of(name, rows).values():
                by_column = rows[name]["over_examples"].setdefault(reference, {})
                by_column[cell.test_env or cell.metric] = [round(end, PLACES) for end in interval]
    return rows


def _row(cells, report):
    example, tried = cells[0].example, report.searches or report.runs
    searched = [run.config.hparams for run in tried if run.variant == example.variant]
    varied = sorted({name for each in searched for name in each if each[name] != searched[0].get(name)})
    picks = {cell.test_env or "all": cell.picks for cell in cells if cell.picks}
    row = {
        "marks": list(example.marks),
        "trials": [str(tuple(trial)) for trial in cells[0].by_trial],
        "test": {cell.test_env or cell.metric: [round(v, PLACES) for v in cell.values] for cell in cells},
        "validation": {
            env: [round(100 * pick.validation, PLACES) for pick in own] for env, own in picks.items()
        },
        "winner": {env: _winner(own, varied) for env, own in picks.items()},
        "over_examples": {},
    }
    to_run = [env for env in example.environments if env not in picks]
    return row | {"domains_to_run": to_run} if to_run else row


def _winner(picks, varied):
    """Its settings, or a list of them where the trials have different winners."""
    winners = [{name: pick.run.config.hparams[name] for name in varied} for pick in picks]
    return winners[0] if all(each == winners[0] for each in winners) else winners


def validation_scores(runs):
    """No test score is kept, so none can sway a choice. The data need have no test split."""
    found, unread = load_runs(runs)
    placed = pooled(found)
    if unread or placed.outdated or jobs_not_started(runs) or len({run.dataset for run in found}) != 1:
        raise SystemExit(f"{runs} must be one finished sweep on one data set.")
    rows = grouped(placed.runs, lambda run: run.variant)
    if found[0].environments:
        return {name: _on_training_domains(row) for name, row in rows.items()}
    return {name: _on_validation(validation_picks(row)) for name, row in rows.items()}


def _on_training_domains(runs):
    """Each trial's mean over the held-out cases, which each have their own winner."""
    cases = grouped(runs, lambda run: run.key.test_envs).values()
    trials = zip(*map(validation_picks, cases), strict=True)
    return {"acc": [round(100 * fmean(pick.validation for pick in picks), PLACES) for picks in trials]}


def _on_validation(picks):
    scores = {m: [pick.record.get(f"val_{m}") for pick in picks] for m in ON_VALIDATION}
    scores["last"] = [validation_score(pick.run.records[-1]) for pick in picks]
    return {
        name: [round(100 * v, PLACES) for v in values]
        for name, values in scores.items()
        if None not in values
    }


def eigenvalues(measured):
    pooled = (row for row in json.loads(measured.read_bytes()) if row["kind"] in POOLS)
    return {
        title: {
            pool: [[float(f"{value:.4g}") for value in trial["eigenvalues"]] for trial in trials]
            for pool, trials in grouped(rows, lambda row: row["kind"]).items()
        }
        for title, rows in grouped(pooled, lambda row: row["title"]).items()
    }
