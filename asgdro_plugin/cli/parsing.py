"""Flags from a dataclass, spelt as DomainBed spells them."""

from collections.abc import Sequence
from typing import TypeVar

import tyro

Options = TypeVar("Options")


def parse(options: type[Options], program: str, arguments: Sequence[str]) -> Options:
    config = (tyro.conf.FlagCreatePairsOff,)
    return tyro.cli(options, prog=program, args=arguments, use_underscores=True, config=config)
