"""Sending a run's records to experiment trackers."""
