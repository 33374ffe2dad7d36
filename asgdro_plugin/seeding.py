"""Seeds derived from names and numbers, as DomainBed's protocol derives them."""

import hashlib


def seed_hash(*parts: object) -> int:
    """The MD5 of ``str(parts)`` modulo 2³¹. Pass plain Python values: their text is what is hashed."""
    digest = hashlib.md5(str(parts).encode(), usedforsecurity=False).digest()
    return int.from_bytes(digest, "big") % 2**31


def job_seed(dataset: str, algorithm: str, test_envs: list[int], hparams_seed: int, trial_seed: int) -> int:
    """The ``--seed`` that a sweep gives to a job."""
    return seed_hash(dataset, algorithm, test_envs, hparams_seed, trial_seed)
