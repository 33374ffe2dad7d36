"""``RobustClassifier.fit`` beside ``MLPClassifier.fit``, with the same network, batch and epochs."""

import time
import warnings
from statistics import median

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from asgdro_plugin import RobustClassifier

ROWS, FEATURES, EPOCHS, ROUNDS = 100_000, 100, 5, 3
SHAPES = {"RobustClassifier's defaults": (2, 128, 128), "MLPClassifier's defaults": (1, 100, 200)}


def seconds(fit, *data):
    started = time.perf_counter()
    fit(*data)
    return time.perf_counter() - started


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    random = np.random.default_rng(0)
    inputs = random.normal(size=(ROWS, FEATURES))
    labels = (inputs[:, 0] + random.normal(size=ROWS) > 0).astype(int)
    groups = 2 * labels + (inputs[:, 1] > 1)
    RobustClassifier(epochs=1).fit(inputs[:500], labels[:500], groups[:500])  # Imports are not timed.
    for title, (layers, width, batch) in SHAPES.items():
        ours = RobustClassifier(hidden_layers=layers, hidden_width=width, batch_size=batch, epochs=EPOCHS)
        theirs = MLPClassifier((width,) * layers, batch_size=batch, max_iter=EPOCHS, n_iter_no_change=EPOCHS)
        for x in (inputs, inputs.astype(np.float32)):
            rounds = [
                (seconds(ours.fit, x, labels, groups), seconds(theirs.fit, x, labels)) for _ in range(ROUNDS)
            ]
            ratios = [own / other for own, other in rounds]
            print(
                "{}, {}: {:.1f} s and {:.1f} s".format(
                    title, x.dtype, *map(median, zip(*rounds, strict=True))
                ),
                end=": ",
            )
            print(f"{median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})")
