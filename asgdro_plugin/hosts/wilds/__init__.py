"""ASGDRO inside the trainer of an unmodified WILDS checkout."""
