"""The cold-start paper's models. See docs/models/svi.md. JAX is imported only when one is made."""

from dataclasses import dataclass
from typing import Any, ClassVar

from palate.errors import choose, import_extra, positive, whole
from palate.factor.model import Evidence, Posterior


@dataclass(frozen=True)
class SVIPMF:
    """Mean-field PMF with biases.

    `feedback` is "fast" (update that user's belief alone) or "finetune" (the paper's way: train
    the whole model for `finetune_iterations` more on the log and that user's interactions).
    `finetune_copies` splits each of those interactions into lighter copies: the same objective, but
    with the user in more of the minibatches.
    """

    name: ClassVar[str] = "svi-pmf"
    is_variational: ClassVar[bool] = True
    rank: int = 10  # of U and V
    product_rank: int = 0  # of U′ and V′, which meet element by element
    hidden: tuple[int, ...] = ()
    iterations: int = 2000
    learning_rate: float = 0.02  # for users and items
    network_rate: float = 0.003
    batch: int | None = None  # by default a twentieth of the log
    feedback: str = "fast"
    finetune_iterations: int = 500
    finetune_copies: int = 1
    samples: int = 100

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(self.hidden))
        choose(dict.fromkeys(("fast", "finetune")), self.feedback, "feedback")
        for name in ("rank", "iterations", "finetune_iterations", "finetune_copies", "samples"):
            whole(getattr(self, name), name)
        positive(self.learning_rate, "learning_rate")
        self._engine()

    def _engine(self) -> Any:
        return import_extra("palate.factor.svi_posterior", "neural", f"the model {self.name!r}")

    def fit(self, evidence: Evidence, previous: Posterior | None = None) -> Posterior:
        return self._engine().fit(self, evidence)

    def restore(self, state: dict[str, Any]) -> Posterior:
        return self._engine().restore(self, state)


@dataclass(frozen=True)
class SVINNMF(SVIPMF):
    """A network over (U, V, U′⊙V′), with mean-field users and items."""

    name = "svi-nnmf"
    rank: int = 60
    product_rank: int = 35
    hidden: tuple[int, ...] = (50, 50, 50)


@dataclass(frozen=True)
class NNMF(SVINNMF):
    """The same network with point estimates. A user's belief is a Laplace approximation."""

    name = "nnmf"
    is_variational = False
