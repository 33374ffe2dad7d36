"""WILDS data sets: repairs, recipes, the environment partition and the examples."""
