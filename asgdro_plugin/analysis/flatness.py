"""The Hessian of a run's loss, for each group, the majority, the minority and all examples."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from asgdro_plugin import progress
from asgdro_plugin.analysis.flags import HessianSettings
from asgdro_plugin.analysis.hessian import MeanLoss
from asgdro_plugin.analysis.runs import OpenedRun
from asgdro_plugin.data.batches import to_device
from asgdro_plugin.data.examples import sample
from asgdro_plugin.data.grouped import Inputs, Rows, Split, in_batches
from asgdro_plugin.errors import UserError, first_line, some_of

log = logging.getLogger(__name__)
PASSES_PER_EIGENVALUE = 14  # A guess, for the progress bar
MOST_EXAMPLES_KEPT = 2048  # More are loaded again for each pass.
Kind = Literal["group", "majority", "minority", "all"]
Subset = tuple[Kind, str, Sequence[int]]


class Curvature(NamedTuple):
    kind: Kind
    group: str
    members: list[str]
    """The groups that it covers."""
    examples: int
    loss: float
    gradient_norm: float
    eigenvalues: list[float]


def curvatures(run: OpenedRun, settings: HessianSettings) -> list[Curvature]:
    split = run.examples.split(settings.split)
    if not any(parameter.requires_grad for parameter in run.method.parameters()):
        raise UserError(f"{run.algorithm} trains nothing, so {run.file} has no Hessian. Give a trained run.")
    subsets = _subsets(run, split, settings)
    share, found = PASSES_PER_EIGENVALUE * settings.k, []
    log.info("Measuring the Hessian of %s.", run.file)
    with progress.task("Hessian", share * len(subsets)) as advance:
        for kind, name, groups in subsets:
            left = iter(range(share))
            positions = sample(split, groups, settings.samples, settings.seed)
            batches = _Batches(run, split, positions, settings.batch_size)
            try:
                mean = MeanLoss(
                    run.method,
                    partial(_losses, run),
                    list(batches) if len(positions) <= MOST_EXAMPLES_KEPT else batches,
                    settings.seed,
                    lambda left=left: advance(next(left, None) is not None),  # type: ignore[misc]
                )
                values = mean.top_eigenvalues(
                    settings.k, by_magnitude=settings.by_magnitude, tolerance=settings.tolerance
                )
            except (RuntimeError, MemoryError) as error:
                raise UserError(
                    f"Cannot differentiate the model of {run.file} twice ({first_line(error)}). "
                    "If memory ran out, lower --batch_size; otherwise try --device cpu."
                ) from error
            advance(len(list(left)))
            members = [run.examples.group_names[group] for group in groups]
            figures = mean.examples, mean.value, mean.gradient_norm
            found.append(Curvature(kind, name, members, *figures, values))
    return found


def _subsets(run: OpenedRun, split: Split, settings: HessianSettings) -> list[Subset]:
    examples, names = run.examples, run.examples.group_names
    present = split.groups.unique().tolist()
    if settings.minority:
        minority = examples.groups_in(split, settings.minority)
        if not (majority := [group for group in present if group not in minority]):
            raise UserError("--minority names every group of the split. Leave some for the majority.")
    else:
        majority, minority = (sorted({*side} & {*present}) for side in examples.majority_and_minority())
    subsets: list[Subset] = [("group", names[g], [g]) for g in examples.groups_in(split, settings.groups)]
    if majority and minority:
        log.info("The minority is: %s.", some_of([names[group] for group in minority]))
        subsets += [("majority", "majority", majority), ("minority", "minority", minority)]
    else:
        log.info("The split has no majority and minority by size. --minority names one.")
    return [*subsets, ("all", "all", present)]


def _losses(run: OpenedRun, inputs: Inputs, targets: Tensor) -> Tensor:
    return run.method.measured_losses(to_device(inputs, run.device), targets.to(run.device))


@dataclass(frozen=True)
class _Batches:
    run: OpenedRun
    split: Split
    positions: Rows
    size: int

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        method, examples = self.run.method, self.run.examples
        domain_of = dict(zip(examples.task.group_names, examples.task.domains, strict=True))
        table = [domain_of.get(name, -1 - group) for group, name in enumerate(examples.group_names)]
        for own in method.measured_apart(
            self.positions, np.array(table)[self.split.groups.numpy()[self.positions]]
        ):
            for part in in_batches(own, self.size):
                inputs = to_device(self.split.source.load(self.split.rows[part]), self.run.device)
                with torch.no_grad():  # Back on the CPU, since a whole sample may not fit the device.
                    inputs = to_device(method.frozen_part(inputs), torch.device("cpu"))
                yield inputs, self.split.targets[part]
