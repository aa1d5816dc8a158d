"""Named random streams: each process draws from its own, so one never shifts another."""

import hashlib

import numpy as np


def seed_for(seed: int, *names: str | int) -> int:
    """Return a 31-bit seed that depends only on the run's seed and the names."""
    digest = hashlib.blake2b("\0".join(map(str, (seed, *names))).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1


def stream(seed: int, *names: str | int) -> np.random.Generator:
    """Return the generator of one named random process."""
    return np.random.default_rng([seed, seed_for(seed, *names)])
