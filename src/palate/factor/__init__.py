"""Models over ids: each turns a log into a posterior, and a user's interactions into a belief."""

from palate.factor.gibbs import Gibbs
from palate.factor.likes import Hybrid, Likes
from palate.factor.pmf import PMF
from palate.factor.svi import NNMF, SVINNMF, SVIPMF
from palate.store.registry import Registry

MODELS = Registry(("fit", "restore"), Hybrid, Likes, PMF, Gibbs, SVIPMF, SVINNMF, NNMF)
__all__ = ["MODELS", "NNMF", "PMF", "SVINNMF", "SVIPMF", "Gibbs", "Hybrid", "Likes"]
