"""Parameters that change with the number of steps."""

from collections.abc import Callable
from dataclasses import dataclass

from palate.errors import choose, positive


@dataclass(frozen=True)
class Decay:
    """A parameter that moves from `start` towards `floor`, and is halfway after `half_life` steps."""

    start: float
    half_life: float = 10.0
    floor: float = 0.0
    shape: str = "exponential"  # or "inverse" (1/t), or "root" (1/√t)

    def __post_init__(self) -> None:
        positive(self.half_life, "half_life")
        choose(_SHAPES, self.shape, "decay shape")

    def __call__(self, step: int) -> float:
        return self.floor + (self.start - self.floor) * _SHAPES[self.shape](step / self.half_life)


_SHAPES: dict[str, Callable[[float], float]] = {
    "exponential": lambda age: 0.5**age,
    "inverse": lambda age: 1 / (1 + age),
    "root": lambda age: (1 + 3 * age) ** -0.5,
}
type Rate = float | Decay
