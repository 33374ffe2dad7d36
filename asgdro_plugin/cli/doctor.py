"""``asgdro doctor``"""

from dataclasses import dataclass
from pathlib import Path

from asgdro_plugin.hosts.diagnosis import diagnose


@dataclass(frozen=True)
class Options:
    """Show what is installed and whether each host sees the plugin. The status is 1 if anything is broken."""

    domainbed_dir: Path | None = None
    """A DomainBed checkout. Otherwise: DOMAINBED_DIR, this folder, PYTHONPATH, ~/DomainBed."""


def main(options: Options) -> int:
    broken = False
    for finding in diagnose(options.domainbed_dir):
        print(f"{finding.status:8}{finding.subject:16}{finding.detail}", flush=True)
        if finding.remedy:
            print(f"{'':24}{finding.remedy}")
        broken |= finding.status == "PROBLEM"
    return int(broken)
