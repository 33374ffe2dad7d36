"""Algorithms: each is a model, an optimiser, the step and a hyperparameter space."""
