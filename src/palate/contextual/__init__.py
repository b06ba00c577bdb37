"""Models over feature vectors: each scores arms for a context, and learns from one reward."""

from palate.contextual import recipes
from palate.contextual.ensemble import Hierarchical
from palate.contextual.filter import Filter, Linear
from palate.store.registry import Registry

MODELS = Registry(("start", "restore"), Hierarchical, Filter, Linear, *recipes.ALL)
__all__ = ["MODELS", "Filter", "Hierarchical", "Linear", "recipes"]
