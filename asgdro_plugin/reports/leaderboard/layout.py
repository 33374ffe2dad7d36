"""The names in a submission."""

from asgdro_plugin.datasets.wilds.recipes import FOLDS, Recipe

ARCHIVE = "submission.tar.gz"
NOTES = "submission.json"
"""Our own record of where the predictions came from. It is not part of the archive."""


def replicates_of(recipe: Recipe) -> list[str]:
    if recipe.has_folds:
        return [f"fold:{fold}" for fold in FOLDS]
    return [f"seed:{seed}" for seed in range(recipe.replicates)]


def fold_of(replicate: str) -> str | None:
    kind, _, name = replicate.partition(":")
    return name if kind == "fold" else None


def prediction_file(dataset: str, split: str, replicate: str) -> str:
    return f"{dataset}/{dataset}_split:{split}_{replicate}_epoch:best_pred.csv"
