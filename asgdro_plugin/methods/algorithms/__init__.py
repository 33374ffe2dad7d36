"""The built-in algorithms. They register as a plugin's do, in the order in which reports list them."""

from importlib import import_module

for module in ("supervised", "irm", "vrex", "coral", "mixup", "fish", "lisa", "pde", "dfr", "clip"):
    import_module(f"{__name__}.{module}")
