"""What a reader must know before trusting a row: runs that are not alike, or not used."""

from collections.abc import Iterator, Mapping, Sequence

from asgdro_plugin.methods.flat_names import traits_of
from asgdro_plugin.reporting.runs import Run, grouped


def caveats(runs: Sequence[Run]) -> Iterator[str]:
    """For the runs of one algorithm on one data set."""
    row = f"{runs[0].title} on {runs[0].args['dataset']}"
    scored = [run for run in runs if len(run.args["test_envs"]) <= 1]
    if not scored:
        yield f"{row} has no score: that takes a run with a single test environment."
    places = grouped(scored, lambda run: (run.trial, tuple(run.args["test_envs"])))
    if len({frozenset(run.identity.setting for run in there) for there in places.values()}) > 1:
        yield (
            f"{row}: its trials or test domains did not all try the same settings "
            f"({', '.join(_differences(scored)) or 'hparams_seed'}), so its figures mix unlike runs."
        )
    elif unusual := [
        n for n in _differences(scored) if n in runs[0].identity.conditions or not traits_of(n).is_tuned
    ]:
        yield f"{row}: selection chose among runs that differ in {', '.join(unusual)}."
    if runs[0].environments and any(
        len({run.identity.setting for run in there}) < len(there) for there in places.values()
    ):
        yield (
            f"{row}: some runs repeat a trial, test domain and hyperparameters. As in DomainBed, they "
            "compete within one trial. For independent trials, vary --trial_seed."
        )


def _differences(runs: Sequence[Run]) -> list[str]:
    given = [run.identity.overrides | run.identity.conditions for run in runs]
    return sorted(_varied(given) | _varied([run.identity.undrawn for run in runs if run.identity.undrawn]))


def _varied(settings: Sequence[Mapping[str, object]]) -> set[str]:
    return {name for name in set().union(*settings) if len({repr(each.get(name)) for each in settings}) > 1}


def pairs_lacking(runs: Sequence[Run]) -> Iterator[str]:
    """Leave-one-out needs, beside each run that holds out one domain, those that hold out a second."""
    for dataset, own in grouped(
        (run for run in runs if len(run.environments) > 2), lambda run: run.args["dataset"]
    ).items():
        names = own[0].environments
        present = {
            (run.title, run.trial, run.identity.setting, frozenset(run.args["test_envs"])) for run in own
        }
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


def uneven_searches(runs: Sequence[Run]) -> Iterator[str]:
    searched = (run for run in runs if not run.algorithm or run.algorithm.gains_from_search())
    for dataset, own in grouped(searched, lambda run: run.args["dataset"]).items():
        by_algorithm = grouped(own, lambda run: run.title)
        draws = {name: len({run.args["hparams_seed"] for run in same}) for name, same in by_algorithm.items()}
        if len(set(draws.values())) > 1:
            counts = ", ".join(f"{name} {count}" for name, count in sorted(draws.items()))
            yield f"{dataset}: the algorithms had different numbers of random draws ({counts})."
