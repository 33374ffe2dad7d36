"""Finding the hosts' checkouts. It needs no torch, so `asgdro doctor` can ask where torch is broken."""

import os
from importlib.util import find_spec
from pathlib import Path

from asgdro_plugin.errors import UserError


def find_checkout(named: Path | None) -> Path | None:
    """The place that the user names, right or wrong, or else the first usual place that holds one."""
    if given := named or os.environ.get("DOMAINBED_DIR"):
        return _innermost(Path(given).expanduser())
    spec = find_spec("domainbed")
    importable = [Path(place).parent for place in (spec and spec.submodule_search_locations) or ()]
    places = [Path.cwd(), *importable, Path.home() / "DomainBed"]
    return next((_innermost(place) for place in places if (place / "domainbed").is_dir()), None)


def _innermost(place: Path) -> Path:
    """The authors' repository keeps its checkout in a folder that is itself named domainbed."""
    return place / "domainbed" if (place / "domainbed" / "domainbed").is_dir() else place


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
