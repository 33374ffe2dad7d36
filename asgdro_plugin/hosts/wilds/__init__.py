"""Our algorithms inside the trainer of an unmodified WILDS checkout."""
