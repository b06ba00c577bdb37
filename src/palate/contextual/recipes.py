"""Neural models as recipes: a network, a form of covariance, and a way to move the mean.

See docs/models/contextual.md. JAX is imported only when one is made.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from palate.contextual.model import Learner
from palate.errors import choose, import_extra, positive, whole


@dataclass(frozen=True)
class Neural:
    """`network` is a Flax module from a context to a vector of features. Each arm adds a linear head."""

    name: ClassVar[str]
    learner: ClassVar[str] = "Retrained"
    curvature: ClassVar[str] = "last-layer"
    clicks: ClassVar[bool] = False
    hidden: tuple[int, ...] = (50,)
    network: Any = None
    optimiser: str = "adam"  # or "sgd"
    learning_rate: float = 0.03
    regularisation: float = 1.0  # the precision of each weight's prior
    noise: float | None = None  # the variance of standardised rewards; learned by default
    epochs: int = 30  # gradient steps in each training
    batch: int = 64
    period: int = 10  # rewards between trainings, or a hundredth of all rewards if that is more
    warmup: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(whole(width, "hidden") for width in self.hidden))
        choose(dict.fromkeys(("adam", "sgd")), self.optimiser, "optimiser")
        for name in ("epochs", "batch", "period"):
            whole(getattr(self, name), name)
        positive(self.learning_rate, "learning_rate")
        positive(self.regularisation, "regularisation")
        self._learner()

    def _learner(self) -> Any:
        module = import_extra("palate.contextual.learners", "neural", f"the model {self.name!r}")
        return getattr(module, self.learner)

    def size(self, width: int, n_heads: int) -> int:
        return self._learner().size(self, width, n_heads)

    def start(self, seed: int) -> Learner:
        return self._learner()(self, seed)

    def restore(self, state: dict[str, Any]) -> Learner:
        return self._learner().restore(self, state)


@dataclass(frozen=True)
class LaplaceLastLayer(Neural):
    name = "laplace-last-layer"

    @classmethod
    def paper(cls, **changes: Any) -> LaplaceLastLayer:
        """Saberi and Spina's settings: with `ucb` their BNN-UCB-LL, and with `thompson` BNN-TS-LL."""
        settings = {
            "learning_rate": 0.1,
            "regularisation": 0.7,
            "epochs": 10,
            "batch": 256,
            "period": 1,
        }
        return cls(**{**settings, **changes})


@dataclass(frozen=True)
class LaplaceDiagonal(Neural):
    name, curvature = "laplace-diagonal", "diagonal"


@dataclass(frozen=True)
class LaplaceKronecker(Neural):
    name, curvature = "laplace-kronecker", "kronecker"


@dataclass(frozen=True)
class LaplaceFull(Neural):
    name, curvature = "laplace-full", "full"
    period: int = 25


@dataclass(frozen=True)
class NeuralUCB(Neural):
    name, curvature, learner = "neural-ucb", "diagonal", "Accumulating"


@dataclass(frozen=True)
class NeuralLinear(Neural):
    name, learner = "neural-linear", "Regression"
    period: int = 50
    epochs: int = 100


@dataclass(frozen=True)
class NeuralLinearLimited(NeuralLinear):
    name, learner = "neural-linear-limited", "Matching"
    memory: int = 200  # the latest rewards, which are all that it trains on


@dataclass(frozen=True)
class EKFFull(Neural):
    name, curvature, learner = "ekf-full", "full", "Kalman"
    epochs: int = 300
    settle: int = 300  # rewards until which the network is trained anew as they double


@dataclass(frozen=True)
class EKFDiagonal(EKFFull):
    name, curvature = "ekf-diagonal", "diagonal"


@dataclass(frozen=True)
class EKFSubspace(EKFFull):
    name = "ekf-subspace"
    dimensions: int = 200
    basis: str = "svd"  # of the training's iterates, or "random"
    covariance: str = "full"  # or "diagonal"

    def __post_init__(self) -> None:
        choose(dict.fromkeys(("svd", "random")), self.basis, "basis")
        choose(dict.fromkeys(("full", "diagonal")), self.covariance, "covariance")
        super().__post_init__()


@dataclass(frozen=True)
class MCMC(Neural):
    """The No-U-Turn sampler on `memory` rewards, each arm's latest, run each time that rewards grow by a fifth."""

    name, learner = "mcmc", "Sampler"
    hidden: tuple[int, ...] = (8,)
    epochs: int = 300
    samples: int = 200
    memory: int = 512


ALL = (
    NeuralLinear,
    NeuralLinearLimited,
    NeuralUCB,
    LaplaceLastLayer,
    LaplaceDiagonal,
    LaplaceKronecker,
    LaplaceFull,
    EKFSubspace,
    EKFDiagonal,
    EKFFull,
    MCMC,
)
