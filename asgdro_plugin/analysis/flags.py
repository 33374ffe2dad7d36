"""The flags of the analysis commands. They need no torch, so help and mistakes show at once."""

from dataclasses import dataclass
from typing import Annotated

from asgdro_plugin.config.declaring import Flag, Section
from asgdro_plugin.config.flags import CheckpointChoice, DataFolder, DeviceChoice, DomainBedFolder


@dataclass(frozen=True, kw_only=True)
class Places(DomainBedFolder, DeviceChoice, DataFolder, CheckpointChoice):
    dataset: Annotated[
        str | None,
        Flag("The path of your own table or folder, if it has moved.", Section.OWN_DATA, value="PATH"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class HessianSettings:
    split: Annotated[
        str, Flag("The examples to measure on: train, val, test, or another split that the data set has.")
    ] = "train"
    k: Annotated[int, Flag("How many eigenvalues to find.")] = 2
    samples: Annotated[int, Flag("The most examples behind each row, drawn at random.")] = 256
    groups: Annotated[
        tuple[str, ...] | None,
        Flag("The groups that get a row, by name or number. Without the flag, all; with no names, none."),
    ] = None
    minority: Annotated[
        tuple[str, ...] | None,
        Flag(
            "The minority groups. Otherwise those under half the size of their class's largest, in training."
        ),
    ] = None
    by_magnitude: Annotated[bool, Flag("Rank eigenvalues by absolute value.", Section.SOLVER)] = False
    tolerance: Annotated[float, Flag("The solver's relative accuracy.", Section.SOLVER)] = 1e-3
    batch_size: Annotated[
        int, Flag("The examples in one pass. Lower it if memory runs out.", Section.SOLVER)
    ] = 32
    seed: Annotated[int, Flag("Seeds the choice of examples, and the solver's start.", Section.SOLVER)] = 0


@dataclass(frozen=True, kw_only=True)
class FigureSettings:
    split: Annotated[
        str | None,
        Flag(
            "Where the images come from. Without it `test`, or for domains `out`, which covers all of them."
        ),
    ] = None
    groups: Annotated[
        tuple[str, ...] | None, Flag("The groups that get a row, by name or number. Without the flag, all.")
    ] = None
    per_group: Annotated[int, Flag("Images, and so rows, for each group.")] = 1
    layer: Annotated[
        str | None,
        Flag("The end of a layer's name, such as layer3. Without it, the last that has several positions."),
    ] = None
    seed: Annotated[int, Flag("Chooses the images.")] = 0
