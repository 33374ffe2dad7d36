"""The algorithms, one file each. They register as a plugin's do."""
