"""Seeds derived from names and numbers, as DomainBed's protocol derives them."""

import hashlib
from collections.abc import Mapping
from typing import Any


def seed_hash(*parts: object) -> int:
    """The MD5 of ``str(parts)`` modulo 2³¹. Pass plain Python values: their text is what is hashed."""
    digest = hashlib.md5(str(parts).encode(), usedforsecurity=False).digest()
    return int.from_bytes(digest, "big") % 2**31


def job_seed(dataset: str, algorithm: str, test_envs: list[int], hparams_seed: int, trial_seed: int) -> int:
    """The ``--seed`` that a sweep gives to a job."""
    return seed_hash(dataset, algorithm, test_envs, hparams_seed, trial_seed)


def has_sweep_seed(args: Mapping[str, Any]) -> bool:
    job = args["algorithm"], list(args["test_envs"]), args["hparams_seed"], args["trial_seed"]
    return bool(args["seed"] == job_seed(args.get("began_at") or args["dataset"], *job))


def replicate_number(args: Mapping[str, Any]) -> int:
    """Which repeat a run is: ``trial_seed`` in a sweep or where that is set, and otherwise ``seed``."""
    return int(args["trial_seed"] if args["trial_seed"] or has_sweep_seed(args) else args["seed"])
