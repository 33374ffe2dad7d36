"""Made-up run folders, for testing selection without training."""

import json
import random
from itertools import combinations, product


def write_run(folder, records, *, done=True, hparams=None, **args):
    defaults = {"dataset": "PACS", "algorithm": "ASGDRO", "trial_seed": 0, "hparams_seed": 0, "seed": 0}
    args = {**defaults, "test_envs": [], **args}
    folder.mkdir(parents=True)
    lines = [{"step": 100 * i, "args": args, "hparams": hparams or {}, **r} for i, r in enumerate(records)]
    (folder / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    if done:
        (folder / "done").write_text("done")


def domain_record(score):
    return {f"env{i}_{part}_acc": score(i, part) for i in range(4) for part in ("in", "out")}


def split_record(validation, test):
    scores = {"val_worst_group_acc": validation, "test_worst_group_acc": test, "test_acc": 0.9}
    return {**scores, "selection_keys": ["val_worst_group_acc"]}


def write_sweep(
    root, seed, *, draws=3, trials=3, steps=4, missing=0.15, algorithms=("ERM", "ASGDRO"), dataset="PACS"
):
    """Coarse scores, so that ties are common, with some jobs missing."""
    generator = random.Random(seed)
    held_out = [list(envs) for count in (1, 2) for envs in combinations(range(4), count)]
    for n, (algorithm, trial, draw, envs) in enumerate(
        product(algorithms, range(trials), range(draws), held_out)
    ):
        if generator.random() >= missing:
            records = [domain_record(lambda *_: generator.randint(5, 9) / 10) for _ in range(steps)]
            write_run(
                root / f"{dataset}{n}",
                records,
                dataset=dataset,
                algorithm=algorithm,
                trial_seed=trial,
                hparams_seed=draw,
                test_envs=envs,
            )
