"""The hyperparameters of the feature cache."""

import os
from pathlib import Path

from asgdro_plugin.config.fields import Settings, hparam

LAYOUT = "v2"
"""The cache's subfolder. Another layout of its files would take another name."""


class Caching(Settings):
    feature_cache: bool = hparam(True, "False computes the frozen part at every step", affects_results=False)
    cache_dir: str | None = hparam(None, "Where computed features are kept", affects_results=False)

    def cache_root(self) -> Path:
        users = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "asgdro"
        return Path(self.cache_dir or os.environ.get("ASGDRO_CACHE_DIR") or users).expanduser() / LAYOUT

    def cache_files(self) -> list[Path]:
        """The files that we wrote there, whatever else the folder holds."""
        found = [
            file for part in ("features/*", "files", "facts") for file in self.cache_root().glob(f"{part}/*")
        ]
        return [file for file in found if file.suffix in (".shard", ".partial")]
