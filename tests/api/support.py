import numpy as np
import pandas


def people(size=240, seed=0):
    """`signal` tells the class, and `site` mostly agrees with it."""
    random = np.random.default_rng(seed)
    label = random.integers(2, size=size)
    return pandas.DataFrame(
        {
            "signal": (2 * label - 1 + random.normal(0, 0.7, size)).round(6),
            "job": random.choice(["cook", "clerk", None], size),
            "label": np.array(["no", "yes"])[label],
            "site": np.array(["north", "south"])[np.where(random.random(size) < 0.7, label, 1 - label)],
        }
    )


QUICK = {"groupby": ["label", "site"], "steps": 30}
