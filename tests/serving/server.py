"""The manual's server for an exported table model, run as it is printed."""

import re

from tests.support import ROOT


def serve(file, rows):
    """The outputs for some dicts."""
    section = (ROOT / "docs" / "python.md").read_text().partition("## Serve an exported table model")[2]
    code = re.search(r"```python\n(.*?)\n\n\n[^\n]*predict\(\[", section, re.S)[1]
    names = {}
    exec(code.replace("served/pulse", str(file.with_suffix(""))), names)
    return names["predict"](rows)
