"""What a reader must know before trusting a row: runs that are not alike, or not used."""

from collections.abc import Iterator, Sequence

from asgdro_plugin.algorithms.base.hparam_names import traits_of
from asgdro_plugin.config.run_config import GROUPING
from asgdro_plugin.data.inputs.kinds import KINDS
from asgdro_plugin.grouping import grouped
from asgdro_plugin.models.options import ClipModel, Network
from asgdro_plugin.reports.datasets import grouping_of
from asgdro_plugin.reports.differences import asked_for, differences, shown_values
from asgdro_plugin.reports.rows import groups_keys
from asgdro_plugin.reports.runs import Run
from asgdro_plugin.runs.pruning import ONLY_PRUNED


def caveats(runs: Sequence[Run]) -> Iterator[str]:
    """For the runs of one row."""
    row = f"{runs[0].title} on {runs[0].dataset}"
    scored = [run for run in runs if len(run.key.test_envs) <= 1]
    places = list(grouped(scored, lambda run: (run.trial, run.key.test_envs)).values())
    if all(run.key.is_fresh for run in scored):  # Each test domain has its of_dataset winner.
        places = [there for there in places if there[0].key.test_envs == places[0][0].key.test_envs]
    names = differences(places)
    if len({frozenset(run.key.draw for run in there) for there in places}) > 1:
        names.append("hparams_seed")
    if names or len({len({run.setting for run in there}) for there in places}) > 1:
        yield (
            f"{row}: its trials or test domains did not all try the same settings "
            f"({', '.join(names) or 'some jobs are missing'}), so its figures mix unlike runs."
        )
    by_sweep = grouped(scored, lambda run: run.folder.path.parent).values()
    if runs[0].key.variant and (apart := [n for n in differences(list(by_sweep)) if n not in names]):
        yield f"{row}: sweeps that differ in {', '.join(apart)} use this name, so their runs compete."
    varied = {name for there in places for name in differences([[run] for run in there])} - set(names)
    if unusual := [n for n in sorted(varied) if n in runs[0].config.conditions or not traits_of(n).is_tuned]:
        yield f"{row}: selection chose among runs that differ in {', '.join(unusual)}."
    if runs[0].environments and any(len({run.setting for run in there}) < len(there) for there in places):
        yield (
            f"{row}: some runs repeat a trial, test domain and hyperparameters. As in DomainBed, they "
            "compete within one trial. For independent trials, vary --trial_seed."
        )


def unlike_rows(table: Sequence[Run]) -> Iterator[str]:
    """Algorithms may be tuned apart, but should have the same length, groups, inputs and model."""
    trained = [run for run in table if not run.algorithm or run.algorithm.gains_from_search()]
    if len({run.key.algorithm for run in trained}) < 2:
        return
    shared = {"epochs", *Network.names(), *ClipModel.names()}.union(*(kind.names() for kind in KINDS))
    names = [*table[0].config.conditions, *sorted(name for name in shared if traits_of(name).affects_results)]
    if len(set(groups_keys(table).values())) > 1:
        names += GROUPING
    # Runs that differ in their trial or test domain alone say the same.
    distinct = {(run.title, run.key.point, grouping_of(run), run.key.draw): run for run in trained}.values()
    for name in names:
        # Draws differ by chance, so a row stands for the runs that have a value by choice.
        chosen = [
            r for r in distinct if name not in r.config.drawn and (name not in shared or _takes(r, name))
        ]
        rows = grouped(chosen, lambda run: run.title)
        tried = {frozenset(asked_for(run, name) for run in row) for row in rows.values()}
        if len(tried) > 1 and len({run.key.algorithm for run in chosen}) > 1:
            values = ", ".join(f"{title} {shown_values(row, name)}" for title, row in sorted(rows.items()))
            yield f"{table[0].dataset}: the algorithms differ in {name} ({values})."


def _takes(run: Run, name: str) -> bool:
    return name in run.config.hparams or name in (run.algorithm or Network).model_fields


def pruning(table: Sequence[Run]) -> Iterator[str]:
    if any(run.args.get("prune") for run in table):
        rows = grouped((run for run in table if not run.key.is_fresh), lambda run: run.title)
        counts = (
            f"{title} {sum(run.is_pruned for run in row)} of {len(row)}"
            for title, row in sorted(rows.items())
        )
        yield f"{table[0].dataset}: the search was pruned. Stopped early, and out of it: {', '.join(counts)}."
        for title, row in sorted(rows.items()):
            places = grouped(row, lambda run: (run.trial, *run.key.test_envs)).values()
            if any(all(run.is_pruned for run in there) for there in places):
                yield f"{title} on {row[0].dataset}: a search has no winner. {ONLY_PRUNED}"


def pairs_lacking(runs: Sequence[Run]) -> Iterator[str]:
    """Leave-one-out needs, beside each run that holds out one domain, those that hold out a second."""
    runs = [run for run in runs if not run.why_only_validation_selects]
    for dataset, of_dataset in grouped(
        (run for run in runs if len(run.environments) > 2),
        lambda run: run.dataset,
    ).items():
        names = of_dataset[0].environments
        present = {(run.title, run.trial, run.setting, frozenset(run.key.test_envs)) for run in of_dataset}
        needed = {
            (algorithm, trial, setting, held_out | {other})
            for algorithm, trial, setting, held_out in present
            if len(held_out) == 1
            for other in range(len(names))
        }
        if missing := needed - present:
            pairs = ", ".join(
                f"{names[a]}+{names[b]}" for a, b in sorted({(*sorted(j[3]),) for j in missing})
            )
            algorithms = ", ".join(sorted({job[0] for job in missing}))
            yield (
                f"{dataset}: leave-one-out selection lacks {len(missing)} runs of {algorithms}, "
                f"those that hold out {pairs}. A sweep without --single_test_envs makes them."
            )


def uneven_searches(runs: Sequence[Run], *, counts_grids: bool) -> Iterator[str]:
    """A grid gives an algorithm a point for each name that it reads, so only a comparison counts those."""
    searched = (run for run in runs if not run.algorithm or run.algorithm.gains_from_search())
    searched = (run for run in searched if not run.key.is_fresh)
    for dataset, of_dataset in grouped(searched, lambda run: run.dataset).items():
        rows = grouped(of_dataset, lambda run: run.title)
        draws = {title: len({run.key.draw for run in row}) for title, row in rows.items()}
        points = {title: len({run.setting for run in row}) for title, row in rows.items()}
        budgets, what = (points, "settings") if counts_grids else (draws, "random draws")
        if len(set(budgets.values())) > 1:
            counts = ", ".join(f"{title} {count}" for title, count in sorted(budgets.items()))
            yield f"{dataset}: the rows had unequal search budgets, in numbers of {what} ({counts})."
