"""Run folders, their records and their checkpoints: the one owner of on-disk names."""
