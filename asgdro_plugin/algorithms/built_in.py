"""Registers the algorithms that come with the package, in the order in which reports list them."""

from importlib import import_module

MODULES = "erm asam groupdro asgdro irm vrex coral mixup fish lisa pde dfr clip"

for module in MODULES.split():
    import_module(f"{__package__}.{module}")
