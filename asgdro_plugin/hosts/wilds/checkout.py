"""Finding a WILDS checkout. It needs no torch, so `asgdro doctor` can ask where torch is broken."""

import os
from pathlib import Path

from asgdro_plugin.errors import UserError


def find_examples(wilds_dir: Path | None) -> Path:
    named = wilds_dir or os.environ.get("WILDS_DIR")
    places = [Path(named).expanduser()] if named else [Path.cwd(), Path.home() / "wilds"]
    for place in places:
        if (place / "examples" / "run_expt.py").is_file():
            return (place / "examples").resolve()
    raise UserError(
        f"There is no examples/run_expt.py in {' or '.join(map(str, places))}. The wilds package leaves its "
        "trainer out, so name a checkout of p-lambda/wilds with --wilds_dir or WILDS_DIR."
    )
