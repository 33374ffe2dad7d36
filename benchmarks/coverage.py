"""How often the intervals for a worst group, and for a difference of two, hold the true value."""

from itertools import product

import numpy as np
import pandas
import tyro

from asgdro_plugin.intervals import Scored, of_difference, of_minimum

SHAPES = {
    "level": lambda groups, top: np.full(groups, top),
    "one weak": lambda groups, top: np.append(top - 0.15, np.full(groups - 1, top)),
    "sloping": lambda groups, top: np.linspace(top, top - 0.1, groups),
}
PAIRS = [("level", "level"), ("level", "one weak"), ("one weak", "one weak"), ("one weak", "sloping")]


def coverages(pair, groups, rows, top, *, trials=1, agreement=0.7, repeats=400):
    """Of the first model's minimum, the second's, and their difference, with the ends averaged over trials.

    ``agreement`` is the share of examples that are equally hard for all models.
    """
    random = np.random.default_rng([groups, rows, trials])
    accuracies = [SHAPES[shape](groups, top) for shape in pair]
    truth = np.array([accuracies[0].min(), accuracies[1].min(), accuracies[0].min() - accuracies[1].min()])
    ids, covered = np.repeat(np.arange(groups), rows), np.zeros(3)
    for _ in range(repeats):
        shared, ends = random.random(len(ids)), []
        for _ in range(trials):
            hardness = np.where(random.random(len(ids)) < agreement, shared, random.random((2, len(ids))))
            models = [
                Scored(ids, own < chances[ids]) for own, chances in zip(hardness, accuracies, strict=True)
            ]
            ends.append([*(of_minimum(*model.tallies()) for model in models), of_difference(*models)])
        low, high = np.mean(ends, axis=0).T
        covered += (low <= truth + 1e-12) & (truth <= high + 1e-12)
    return covered / repeats


def main(repeats: int = 1000):
    found = []
    for pair, groups, rows, top in product(PAIRS, (4, 16, 50), (5, 20, 500), (0.7, 0.9, 0.99)):
        for trials in (1, 3):
            first, second, difference = coverages(
                pair, groups, rows, top, trials=trials, repeats=repeats // trials
            )
            found.append((*pair, groups, rows, top, trials, min(first, second), difference))
    titles = ["first", "second", "groups", "rows", "top", "trials", "minimum", "difference"]
    table = pandas.DataFrame(found, columns=titles)
    for column in ("minimum", "difference"):
        print(f"The lowest coverages of the {column}:\n{table.nsmallest(3, column)}\n")


if __name__ == "__main__":
    tyro.cli(main)
