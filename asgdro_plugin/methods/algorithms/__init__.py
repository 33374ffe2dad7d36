"""The built-in algorithms. They register as a plugin's do, in the order in which reports list them."""

from importlib import import_module

for module in ("supervised", "lisa", "clip"):
    import_module(f"{__name__}.{module}")
