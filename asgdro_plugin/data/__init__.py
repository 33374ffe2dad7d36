"""Grouped data sets, their samplers and their transforms."""
