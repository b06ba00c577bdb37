import enum
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from palate.compute import Array
from palate.data.ids import Vocabulary
from palate.serialising import APART, Serialisable
from palate.store import files


class Colour(enum.StrEnum):
    RED = "red"


class Point(NamedTuple):
    weights: Array
    colour: Colour | None


@dataclass
class Tree(Serialisable):
    given: object = field(metadata=APART)
    points: dict[int, list[Point]]
    aliases: OrderedDict[str, str]
    levels: tuple[float, ...]
    ids: Vocabulary | None


def test_a_tree_comes_back_through_a_file_and_shares_nothing():
    points = [Point(np.ones(2), Colour.RED), Point(np.zeros(1), None)]
    # A user may be called what the file calls its arrays.
    tree = Tree(print, {7: points}, OrderedDict({"$array": "0"}), (1.5,), Vocabulary([1, "a"]))
    state = tree.state()
    points[0].weights[:] = 9
    found = Tree.restore(files.from_bytes(files.to_bytes(state), "it"), given=len)
    assert (found.given, found.aliases, found.levels, found.ids.ids) == (
        len,
        tree.aliases,
        (1.5,),
        [1, "a"],
    )
    assert [(point.weights.tolist(), point.colour) for point in found.points[7]] == [
        ([1, 1], Colour.RED),
        ([0], None),
    ]
    assert (type(found.aliases), type(found.points[7][0].colour)) == (OrderedDict, Colour)
