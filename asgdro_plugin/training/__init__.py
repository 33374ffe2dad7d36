"""The one training loop, with its evaluation and resumption."""
