"""``run.json``: what a run was asked, what that resolved to, and the data that it began with."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from asgdro_plugin.config.run_config import RunConfig
from asgdro_plugin.config.run_key import RunKey
from asgdro_plugin.data.fingerprint import Fingerprint
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.errors import UserError
from asgdro_plugin.files import write_text
from asgdro_plugin.runs import migration
from asgdro_plugin.runs.folder import RunFolder
from asgdro_plugin.runs.versions import check_format, stamp
from asgdro_plugin.training.records import Record

if TYPE_CHECKING:
    from asgdro_plugin.runs.plan import Plan


class DataCheck(Protocol):
    def __call__(self, plan: "Plan", data: GroupedData) -> bool:
        """Whether the data that the plan has loaded is the run's."""


@dataclass(frozen=True)
class Manifest:
    config: RunConfig
    data: Fingerprint = field(default_factory=Fingerprint)
    processes: int = 1
    initial_weights: str | None = None
    """The digest of a user's module as it was passed. A script that is run again draws other weights."""
    test_group_sizes: Mapping[str, int] = field(default_factory=dict)
    data_check: DataCheck | None = None
    """What stands in for the fingerprint, where a run has none."""

    @cached_property
    def key(self) -> RunKey:
        return RunKey.of(self.config, self.data.short)

    def write(self, folder: RunFolder) -> None:
        content = {
            "config": self.config.to_json(),
            "data": self.data._asdict(),
            "processes": self.processes,
            "initial_weights": self.initial_weights,
            "test_group_sizes": self.test_group_sizes,
            **stamp(),
        }
        write_text(folder.manifest, json.dumps(content, indent=2, sort_keys=True) + "\n")


def read_manifest(folder: RunFolder, records: Sequence[Record] | None = None) -> Manifest | None:
    """None for a folder that has none. ``records`` spares reading them again."""
    try:
        content = dict(json.loads(folder.manifest.read_bytes()))
        check_format(content, folder.manifest)
        return _from_json(migration.manifest(content, folder, records))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except UserError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(f"{folder.manifest} is damaged, or is not ours. Choose another folder.") from None


def _from_json(content: Mapping[str, Any]) -> Manifest:
    return Manifest(
        config=RunConfig.from_json(content["config"]),
        data=Fingerprint(**content["data"]),
        processes=content["processes"],
        initial_weights=content["initial_weights"],
        test_group_sizes=content["test_group_sizes"],
        data_check=content.get("data_check"),
    )
