"""Registers the data sets that come with the package."""

from asgdro_plugin.data.benchmarks import specs as benchmarks
from asgdro_plugin.data.domains import specs as domains
from asgdro_plugin.data.registry import register_dataset
from asgdro_plugin.data.wilds.recipes import RECIPES

for spec in [*domains.SPECS, *benchmarks.SPECS, *(recipe.as_dataset() for recipe in RECIPES.values())]:
    register_dataset(spec)
