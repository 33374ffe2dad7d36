"""Adapters that let other tools call our methods."""
