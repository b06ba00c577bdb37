"""Recipes by name, and as JSON."""

import dataclasses
from typing import Any

from palate.errors import InputError, choose


class Registry(dict[str, Any]):
    """From a name to a dataclass of settings whose `name` it is."""

    def __init__(self, *recipes: Any) -> None:
        super().__init__({recipe.name: recipe for recipe in recipes})

    def resolve(self, model: Any) -> Any:
        is_recipe = hasattr(model, "restore") and not isinstance(model, type)
        return model if is_recipe else choose(self, model, "model")()

    def to_json(self, model: Any) -> dict[str, Any] | None:
        """None for a model that holds someone's own code, which is never stored."""
        if type(model) not in self.values() or getattr(model, "network", None) is not None:
            return None
        return {"name": model.name, **dataclasses.asdict(model)}

    def from_json(self, saved: dict[str, Any] | None) -> Any:
        if saved is None:
            raise InputError("it was saved with a model of your own; pass that again as model=")
        settings = {name: value for name, value in saved.items() if name != "name"}
        return choose(self, saved["name"], "model")(**settings)
