"""All that is known of earlier formats. It turns what they stored into today's values, and writes nothing.

Format 1 is that of version 0.1.0. Its ``run.json`` has ``origin`` from commit 6ca5fe2, and none at 169a909.
"""

from asgdro_plugin.runs.migration.checksums import identify_data
from asgdro_plugin.runs.migration.defaults import UNRECORDED, is_implied
from asgdro_plugin.runs.migration.runs import checkpoint, manifest
from asgdro_plugin.runs.migration.sweeps import defaults_in_sweep, split_sweep_hparams, sweep

__all__ = [
    "UNRECORDED",
    "checkpoint",
    "defaults_in_sweep",
    "identify_data",
    "is_implied",
    "manifest",
    "split_sweep_hparams",
    "sweep",
]
