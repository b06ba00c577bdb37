"""What a click says about the rest of its slate."""

from typing import Any, NamedTuple

from palate.data.scale import Scale


class Shown(NamedTuple):
    user: str
    time: float
    items: list[Any]


def passed_over(slate: list[Any], item: str, said: float | str, scale: Scale) -> list[str]:
    """The items above a click were seen and not taken up. Those below may never have been seen."""
    shown = list(map(str, slate))
    return shown[: shown.index(item)] if item in shown and scale.is_click(said) else []
