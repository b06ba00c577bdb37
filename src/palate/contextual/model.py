"""What a contextual model is given, and what it gives back."""

from typing import Any, NamedTuple, Protocol

from palate.compute import Array

MAX_BYTES = 2 << 30


class Batch(NamedTuple):
    """Remembered rewards, oldest first.

    `inputs` is (rows, 2, width). Each row is a leading 1 and then features of about unit length,
    twice over: standardised, and with heavy tails squashed.
    """

    inputs: Array
    heads: Array  # which of the model's outputs each row is about
    targets: Array  # 0 or 1 if `binary`, and otherwise standardised
    weights: Array
    n_heads: int
    binary: bool


class Learner(Protocol):
    """A belief about each head's reward. It changes in place."""

    def due(self, rewards: int, at_last_fit: int, forgot_some: bool) -> bool:
        """Whether to `fit` now. Once the memory has overflowed, a fit would lose old rewards."""

    def fit(self, batch: Batch) -> None:
        """Start again from the remembered rewards, whose scaling may have changed."""

    def update(self, inputs: Array, head: int, target: float) -> float | None:
        """Learn from one more reward. `inputs` is (1, 2, width). May return its squared error."""

    def add_heads(self, n_heads: int) -> bool:
        """Make room for more heads, or return False to be fitted again."""

    def moments(self, inputs: Array, heads: Array) -> Array:
        """Mean and variance, (2, heads). `inputs` has one row for all heads, or one for each.

        If the batch was binary, they are of the probit of the chance of a 1.
        """

    def root(self, inputs: Array, heads: Array) -> Array | None:
        """L with L Lᵀ the scores' covariance, up to the scale of each row. None if independent."""

    def state(self) -> dict[str, Any]: ...


class Recipe(Protocol):
    @property
    def clicks(self) -> bool:
        """Whether it has a likelihood of its own for two-valued rewards."""

    @property
    def warmup(self) -> int:
        """Tries that each arm gets before the policy may pass it over."""

    def size(self, width: int, n_heads: int) -> int:
        """The bytes that the belief would take."""

    def start(self, seed: int) -> Learner: ...

    def restore(self, state: dict[str, Any]) -> Learner: ...
