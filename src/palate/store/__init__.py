"""What Palate keeps on disk."""

from typing import Any

from palate.errors import import_extra


def open_store(location: object, create: bool = False) -> Any:
    """A service's store, from a path or a URL."""
    return import_extra("palate.store.database", "server", "a store").Store(str(location), create)
