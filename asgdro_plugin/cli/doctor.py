"""``asgdro doctor``"""

from asgdro_plugin.config.flags import DomainBedFolder
from asgdro_plugin.hosts.diagnosis import diagnose


def main(options: DomainBedFolder) -> int:
    """Show what is installed and whether each host sees the plugin. The status is 1 if anything is broken.

    Examples:
        asgdro doctor --domainbed_dir ~/DomainBed
    """
    broken = False
    for finding in diagnose(options.domainbed_dir):
        print(f"{finding.status:8}{finding.subject:16}{finding.detail}", flush=True)
        if finding.remedy:
            print(f"{'':24}{finding.remedy}")
        broken |= finding.status == "PROBLEM"
    return int(broken)
