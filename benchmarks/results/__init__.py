"""Keeps each trial's figures from finished sweeps, and makes the manual's tables from them."""
