"""Registers the data sets that come with the package."""

from asgdro_plugin.datasets.benchmarks import specs as benchmarks
from asgdro_plugin.datasets.domains import specs as domains
from asgdro_plugin.datasets.lookup import register_dataset
from asgdro_plugin.datasets.wilds.recipes import RECIPES

for spec in [*domains.SPECS, *benchmarks.SPECS, *(recipe.as_dataset() for recipe in RECIPES.values())]:
    register_dataset(spec)
