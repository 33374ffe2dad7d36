"""Data sets in the one shape that training takes. Each family, and each kind of input, has a package."""
