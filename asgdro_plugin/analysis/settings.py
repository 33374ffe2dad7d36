"""The flags of the analysis commands. They need no torch, so help and mistakes show at once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Places:
    checkpoint: Literal["selected", "last"] = "selected"
    """The model that scored best on validation data, or the latest. DomainBed's model.pkl is the latest."""
    data_dir: Path | None = None
    """The data folder, if it has moved since training."""
    dataset: str | None = None
    """The path of your own table or folder, if it has moved."""
    domainbed_dir: Path | None = None
    """The checkout, for a run that needs DomainBed's own classes. Otherwise as `asgdro doctor` finds it."""
    device: str = "auto"
    """Where to compute, such as cpu, cuda:1 or mps. auto takes a GPU if there is one."""


@dataclass(frozen=True, kw_only=True)
class HessianSettings:
    split: str = "train"
    """The examples to measure on: train, val, test, or another split that the data set has."""
    k: int = 2
    """How many eigenvalues to find."""
    samples: int = 256
    """The most examples behind each row, drawn at random."""
    groups: tuple[str, ...] | None = None
    """The groups that get a row, by name or number. Without the flag, all; with no names, none."""
    minority: tuple[str, ...] | None = None
    """The minority groups. Otherwise those under half the size of their class's largest, in training."""
    by_magnitude: bool = False
    """Rank eigenvalues by absolute value."""
    tolerance: float = 1e-3
    """The solver's relative accuracy."""
    batch_size: int = 32
    """The examples in one pass. Lower it if memory runs out."""
    seed: int = 0
    """Seeds the choice of examples, and the solver's start."""


@dataclass(frozen=True, kw_only=True)
class FigureSettings:
    split: str | None = None
    """Where the images come from. Without it `test`, or for domains `out`, which covers all of them."""
    groups: tuple[str, ...] | None = None
    """The groups that get a row, by name or number. Without the flag, all."""
    per_group: int = 1
    """Images, and so rows, for each group."""
    layer: str | None = None
    """The end of a layer's name, such as layer3. Without it, the last that has several positions."""
    seed: int = 0
    """Chooses the images."""
