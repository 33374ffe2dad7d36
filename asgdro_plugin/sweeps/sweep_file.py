"""Sweep files. Each ``[[experiment]]`` table overrides the top-level keys, and flags override both."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from asgdro_plugin.config.declaring import flags_in
from asgdro_plugin.datasets.lookup import DATASETS
from asgdro_plugin.errors import UserError, match_name, unknown_name
from asgdro_plugin.sweeps.experiment import BY_NAME, Experiment, Variant, merged
from asgdro_plugin.text_files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Values = dict[str, Any]
FILE_ONLY_KEYS = ("output_dir", "slurm", "experiment")
PATH_KEYS = (
    "output_dir",
    *(name for name, declared in flags_in(Experiment).items() if declared.kind is Path),
)


@dataclass(frozen=True)
class SweepSettings:
    experiments: list[Experiment]
    output_dir: Path | None
    slurm: dict[str, Any]


def read_settings(file: Path | None, flags: Mapping[str, Any]) -> SweepSettings:
    """``flags`` holds the fields of ``Experiment`` that were given on the command line."""
    top = _checked_keys(_read_toml(file), file, FILE_ONLY_KEYS) if file else {}
    output_dir, slurm, tables = top.pop("output_dir", None), top.pop("slurm", {}), top.pop("experiment", [{}])
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in [*tables, slurm])):
        raise UserError(f"In {file}, put experiments under [[experiment]], and Slurm options under [slurm].")
    layered = [merged(top, _checked_keys(table, file, ())) for table in tables]
    if "algorithms" in flags and any(values.get("variant") for values in layered):
        layered = _chosen_variants(layered, flags["algorithms"], file)
        flags = {key: value for key, value in flags.items() if key != "algorithms"}
    if len(layered) > 1:
        layered = [{k: flags[k] for k in ("datasets", "algorithms") if k in flags} | each for each in layered]
        layered = _narrowed(layered, flags, file)
        flags = {key: value for key, value in flags.items() if key not in ("datasets", "algorithms")}
    experiments = [_validated(_with_flags(values, flags), file) for values in layered]
    return SweepSettings(experiments, output_dir, slurm)


def _read_toml(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise UserError(f"There is no sweep file {file}. Check the path.")
    try:
        return tomllib.loads(read_text(file).replace("\N{NO-BREAK SPACE}", " "))
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{file} is not valid TOML: {error}. "
            "Put text in straight quotes, and a Windows path in single ones."
        ) from None


def _checked_keys(table: Mapping[str, Any], file: Path | None, extra: tuple[str, ...]) -> dict[str, Any]:
    values = dict(table)
    for key, value in table.items():
        if key not in (known := [*Experiment.model_fields, *extra]):
            raise UserError(
                f"In {file}: {unknown_name('key', key, known)} Hyperparameters go under hparams or grid."
            )
        if key == "variant":
            _check_variants(value, file)
        if key in PATH_KEYS and file:
            values[key] = file.parent / Path(str(value)).expanduser()
        if key == "datasets" and file:
            values[key] = [_beside(file, name) for name in (value if isinstance(value, list) else [value])]
    return values


def _check_variants(variants: Any, file: Path | None) -> None:
    if not (isinstance(variants, list) and all(isinstance(variant, dict) for variant in variants)):
        raise UserError(f"In {file}, put each variant under [[variant]], with double brackets.")
    for number, variant in enumerate(variants, 1):
        if unknown := variant.keys() - Variant.model_fields.keys():
            raise UserError(
                f"In variant {number} of {file}: {unknown_name('key', min(unknown), Variant.model_fields)} "
                "Hyperparameters go under hparams, and keys for all variants above the first."
            )
        if lacking := {"name", "algorithm"} - variant.keys():
            raise UserError(f"Variant {number} of {file} has no {min(lacking)}. Add it.")


def _beside(file: Path, dataset: Any) -> Any:
    """A user's own data is relative to the file, like its other paths."""
    is_path = isinstance(dataset, str) and not DATASETS.get(dataset)
    return str(file.parent / dataset) if is_path and (file.parent / dataset).exists() else dataset


def _with_flags(values: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    result = merged(values, flags)
    if values.get("grid") and not result.get(
        "search"
    ):  # Fixing the grid's last axis by a flag must not turn on 20 random draws.
        result.setdefault("n_hparams", 1)
    if variants := result.get("variant"):
        own = {key: flags[key] for key in (*BY_NAME, "n_hparams") if key in flags}
        result["variant"] = [merged(variant, own) for variant in variants]
    return result


def _narrowed(layered: list[Values], flags: Mapping[str, Any], file: Path | None) -> list[Values]:
    """Among several experiments, names on the command line choose: each has settings of its own."""
    for key in {"datasets", "algorithms"} & flags.keys():
        listed = [getattr(_validated(values, file), key) for values in layered]
        known = dict.fromkeys(name for names in listed for name in names)
        wanted = {match_name(f"{key[:-1]} of {file}", name, known) for name in flags[key]}
        chosen = ([name for name in names if name in wanted] for names in listed)
        layered = [{**values, key: names} for values, names in zip(layered, chosen, strict=True) if names]
    return layered


def _chosen_variants(layered: list[Values], wanted: Sequence[str], file: Path | None) -> list[Values]:
    """``--algorithms`` chooses among the file's algorithms and variants, by a row's name if there is one."""
    experiments = [_validated({"datasets": [""]} | values, file) for values in layered]
    known = dict.fromkeys(n for each in experiments for row in each.rows() for n in row[:2] if n)
    names = {match_name(f"algorithm or variant of {file}", name, known) for name in wanted}
    rows = {name or algorithm for each in experiments for name, algorithm, _ in each.rows()}
    chosen = []
    for values, experiment in zip(layered, experiments, strict=True):
        variants = [
            v.model_dump(exclude_unset=True)
            for v in experiment.variant
            if v.title in names or v.algorithm in names - rows
        ]
        plain = [algorithm for name, algorithm, _ in experiment.rows() if name is None and algorithm in names]
        values = {key: value for key, value in values.items() if key != "algorithms"}
        if variants or plain:
            values |= {"variant": variants} if experiment.variant else {}
            chosen.append(values | ({"algorithms": plain} if plain else {}))
    return chosen


def _validated(values: Mapping[str, Any], file: Path | None) -> Experiment:
    if "datasets" not in values:
        raise UserError("The sweep names no data set. Give --datasets, or a sweep file that has datasets.")
    try:
        return Experiment.model_validate(values)
    except ValidationError as error:
        issue = error.errors()[0]
        place = ".".join(map(str, issue["loc"][: {"grid": 2, "variant": 4}.get(str(issue["loc"][0]), 1)]))
        source = f"{file} or its flag" if file else "the flag"
        reason = issue["msg"].replace("Input", "it")
        raise UserError(f"{place} is {issue['input']!r}: {reason}. Correct {source}.") from None
