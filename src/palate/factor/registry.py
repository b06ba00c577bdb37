"""Models by name."""

import dataclasses
from collections.abc import Callable
from typing import Any

from palate.errors import InputError, choose
from palate.factor.gibbs import Gibbs
from palate.factor.svi import NNMF, SVINNMF, SVIPMF
from palate.factor.likes import Likes
from palate.factor.model import Model
from palate.factor.pmf import PMF

MODELS: dict[str, Callable[..., Model]] = {model.name: model for model in (Likes, PMF, Gibbs, SVIPMF, SVINNMF, NNMF)}


def resolve(model: str | Model) -> Model:
    return model if hasattr(model, "restore") else choose(MODELS, model, "model")()  # type: ignore[return-value]


def to_json(model: Any) -> dict[str, Any] | None:
    """A built-in model's name and settings, or None for someone's own."""
    name = vars(type(model)).get("name")
    return {"name": name, **dataclasses.asdict(model)} if name in MODELS else None


def from_json(saved: dict[str, Any] | None) -> Model:
    if saved is None:
        raise InputError("it was saved with a model of your own; pass that again as model=")
    return choose(MODELS, saved["name"], "model")(**{k: v for k, v in saved.items() if k != "name"})
