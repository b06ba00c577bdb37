"""Recipes by name, and as JSON."""

import dataclasses
from typing import Any

from palate.errors import InputError, choose


class Registry(dict[str, Any]):
    """From a name to a dataclass of settings whose `name` it is."""

    def __init__(self, methods: tuple[str, ...], *recipes: Any) -> None:
        self._methods = methods
        super().__init__({recipe.name: recipe for recipe in recipes})

    def resolve(self, model: Any) -> Any:
        if isinstance(model, str):
            return choose(self, model, "model")()
        if isinstance(model, type):
            raise InputError(f"the model {model.__name__} is a class; pass {model.__name__}()")
        if missing := [name for name in self._methods if not hasattr(model, name)]:
            raise InputError(
                f"a model here is a name, or needs {' and '.join(missing)}: {model!r:.60}"
            )
        return model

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
