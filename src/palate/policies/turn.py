"""What a policy is, and what it is told."""

import hashlib
from functools import cached_property
from typing import Protocol

import numpy as np

from palate.compute import Array
from palate.policies.scores import Scores

GOLDEN_STEP = 0x9E3779B97F4A7C15  # 2⁶⁴ over the golden ratio


class Turn:
    """What a policy may know beside the scores. All its randomness follows from seed and key."""

    options: tuple[Array, Array] | None = None
    thresholds: tuple[float, ...] = ()  # the phases at which `rounded` would have differed

    def __init__(self, seed: int, key: int | str, step: int) -> None:
        self.seed, self.key = seed, key
        self.step = step  # interactions so far: this user's, or all of a bandit's

    @property
    def number(self) -> int:
        if isinstance(self.key, int):
            return self.key
        return int.from_bytes(hashlib.blake2b(self.key.encode(), digest_size=6).digest())

    @property
    def coin(self) -> float:
        """One uniform number, for far less than it costs to start `rng`."""
        digest = hashlib.blake2b(f"{self.seed} {self.key}".encode(), digest_size=6).digest()
        return int.from_bytes(digest) / 2**48

    @cached_property
    def phase(self) -> float:
        """Uniform on [0, 1), and evenly spread over any run of numbered decisions."""
        return (self.number * GOLDEN_STEP % 2**64) / 2**64

    def at_phase(self, phase: float) -> Turn:
        """The same turn, had its phase been another."""
        other = Turn(self.seed, self.key, self.step)
        vars(other)["phase"] = phase
        return other

    def rounded(self, amount: float) -> int:
        """Down or up, by the phase, so that it is `amount` on average."""
        whole, fraction = divmod(round(amount, 9), 1)
        if not fraction:
            return int(whole)
        self.thresholds += (round(1 - fraction, 9),)
        return int(whole) + (self.phase >= self.thresholds[-1])

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.number])


class Policy(Protocol):
    """Picks up to k of `scores.items`, best first.

    A policy may set `deterministic`, or have `chances(scores, picks, turn)`, which gives the exact chance that each
    pick had of landing in its slot, or None. Otherwise chances are estimated by asking it again.
    """

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array: ...
