"""A run's manifest and checkpoints, in today's format."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from asgdro_plugin.algorithms.base.hparam_names import traits_of
from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.config.run_config import is_path
from asgdro_plugin.datasets.lookup import DATASETS
from asgdro_plugin.runs.folder import SPLIT, RunFolder
from asgdro_plugin.runs.migration import defaults
from asgdro_plugin.runs.migration.checksums import Checksum
from asgdro_plugin.runs.migration.schemas import with_schema
from asgdro_plugin.seeding import job_seed
from asgdro_plugin.training.records import Record

VERSION = "defaults_version"


def manifest(content: dict[str, Any], folder: RunFolder, records: Sequence[Record] | None) -> dict[str, Any]:
    """The content of a ``run.json`` of any format. ``records`` spares reading the folder's again."""
    if content["format_version"] > 1:
        config = content["config"]
        completed = {name: defaults.completed(config[name]) for name in ("hparams", "twins")}
        return content | {"config": config | completed}
    identity, origin = content["identity"], content.get("origin", {})
    args, recorded = _settings(identity, origin, folder, records)
    began_at = _began_at(content)
    family = family_of(args, recorded)
    hparams = _hparams(recorded, family, is_literal=bool(began_at))
    fingerprint = dict(origin.get("data") or {"released": identity.get("data") or ""})
    is_drawn = family in defaults.DOMAIN_LENGTHS or (folder.path / SPLIT).exists()
    checksum = Checksum.of(fingerprint.pop("released"), args, hparams, began_at, is_drawn=is_drawn)
    weights = {hparams[name]: digest for name, digest in origin.get("weights", {}).items() if name in hparams}
    return {
        "config": _config(args, recorded, hparams, family, began_at) | {"weights": weights},
        "data": fingerprint,
        "processes": identity.get("processes") or 1,
        "initial_weights": content.get("initial_weights"),
        "test_group_sizes": content.get("test_group_sizes", {}),
        "data_check": checksum,
    }


def checkpoint(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """The content of a checkpoint of any format, or of a file of predictions."""
    if not {"args", "hparams", "task"} <= content.keys():
        return content
    if content.get("format_version", 1) > 1:
        return content | {"hparams": defaults.completed(content["hparams"]), "task": with_schema(content)}
    args, recorded = content["args"], content["hparams"]
    # A checkpoint without its folder has only the version of its defaults to tell its age.
    is_old = recorded.get(VERSION, 1) == 1 and not (args.get("layout") or content["task"].get("encoding"))
    with suppress(OSError, ValueError, KeyError, TypeError):
        is_old = bool(_began_at(json.loads(RunFolder(path.parent).manifest.read_bytes())))
    family = family_of(args, recorded)
    settings = {
        "args": _flags(args, family, is_literal=is_old),
        "hparams": _hparams(recorded, family, is_literal=is_old),
        "task": with_schema(content),
    }
    return {"stage_ends": [], "probabilities": {}, "decision": {}, **content, **settings}


def family_of(args: Mapping[str, Any], recorded: Mapping[str, Any]) -> str:
    """The family of the run's data set, as the hyperparameters that its defaults recorded give it away."""
    if not is_path(args["dataset"]):
        return str(args["dataset"])
    if "sampler" not in recorded or "score_training_data" in recorded:
        return "own domains"
    if args.get("feature_columns") or args["dataset"].lower().endswith(".npz"):
        return "own vectors"
    is_text = {"max_token_length", "max_grad_norm"} <= recorded.keys() and not recorded.get("image_size")
    return "own texts" if is_text or args.get("text_column") else "own images"


def _began_at(content: Mapping[str, Any]) -> str | None:
    """The path of a user's data, where commit 169a909 began the run or its sweep."""
    if "origin" in content:
        return content["origin"]["began_at"] or None
    dataset: str = content["identity"]["dataset"]
    return dataset if is_path(dataset) else None


def _settings(
    identity: Mapping[str, Any],
    origin: Mapping[str, Any],
    folder: RunFolder,
    records: Sequence[Record] | None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The flags and the recorded hyperparameters. Only records and checkpoints say which were asked for."""
    records = records or folder.read_records(warns=False)
    if records:
        return records[0]["args"], records[0]["hparams"]
    if folder.last_checkpoint.exists():
        from asgdro_plugin.runs.torch_files import read_torch_file

        saved = read_torch_file(folder.last_checkpoint)
        return saved["args"], saved["hparams"]
    prefix = "hparams."
    recorded = {name.removeprefix(prefix): v for name, v in identity.items() if name.startswith(prefix)}
    return {
        **identity,
        **origin.get("columns", {}),
        "dataset": origin.get("dataset") or identity["dataset"],
    }, recorded


def _flags(args: Mapping[str, Any], family: str, *, is_literal: bool) -> dict[str, Any]:
    flags = {name: value for name, value in args.items() if name != "began_at"}
    if is_literal and family == "own domains":  # Commit 169a909 knew no other layout.
        flags["layout"] = "domain/class"
    return flags


def _hparams(recorded: Mapping[str, Any], family: str, *, is_literal: bool) -> dict[str, Any]:
    markers = {
        "lr": True,
        "backbone": "clip_backbone" not in recorded,
        "max_token_length": family in defaults.TEXTS,
        "image_fit": family in ("own images", "own domains"),
        "literal_names": is_path(family),
        "groups_by_class": is_path(family) and family not in defaults.DOMAIN_LENGTHS,
        "score_training_data": family in defaults.DOMAIN_LENGTHS,
        "cmnist_draw": family == "CMNIST",
    }
    implied = {name: defaults.UNRECORDED[name] for name, is_read in markers.items() if is_read}
    unread = {VERSION} if family in defaults.TEXTS else {VERSION, "max_token_length", "tokenizer_name"}
    hparams = defaults.completed(implied | {n: v for n, v in recorded.items() if n not in unread})
    if is_literal and is_path(family):
        hparams["literal_names"] = True
    if defaults.normalises_domains_apart(family, hparams):
        hparams["batch_norm"] = hparams["batch_norm"] or "per_group"
    return hparams


def _config(
    args: Mapping[str, Any],
    recorded: Mapping[str, Any],
    hparams: dict[str, Any],
    family: str,
    began_at: str | None,
) -> dict[str, Any]:
    given = json.loads(args.get("hparams") or "{}")
    # A null left the default, unless null was recorded.
    asked = {n: hparams[n] for n in given if n in hparams and (given[n] is not None or hparams[n] is None)}
    has_known_data = is_path(family) or family in DATASETS.built_in()
    is_built_in = has_known_data and args["algorithm"] in ALGORITHMS.built_in()
    drawable = recorded.keys() & (defaults.DRAWABLE if is_built_in else hparams.keys())
    steps, checkpoint_freq = defaults.DOMAIN_LENGTHS.get(family, (5001, 100))
    flag_defaults = {
        "steps": steps,
        "checkpoint_freq": checkpoint_freq,
        "min_steps": defaults.MIN_STEPS.get(family, 0),
        "groupby": defaults.GROUPBY.get(family),
    }
    place = args["algorithm"], args["test_envs"], args["hparams_seed"], args["trial_seed"]
    has_sweep_seed = args["seed"] == job_seed(began_at or args["dataset"], *place)
    return {
        "flags": _flags(args, family, is_literal=bool(began_at)),
        "asked": asked,
        "hparams": hparams,
        "flag_defaults": flag_defaults if has_known_data else None,
        "drawn": drawable - asked.keys() if args["hparams_seed"] else (),
        "incidental": [name for name in recorded if not traits_of(name).affects_results],
        "chosen_seed": 0 if has_sweep_seed else args["seed"],
        "twins": {},
    }
