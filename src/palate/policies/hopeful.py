"""`hopeful`, a bandit's default: optimism with noise, so that every chance is known."""

import math
from dataclasses import dataclass

import numpy as np

from palate.compute import Array, inline, kernel
from palate.gaussian import normal_cdf
from palate.policies.builtin import Checked, rate_at
from palate.policies.schedules import Decay, Rate
from palate.policies.scores import Scores
from palate.policies.turn import GOLDEN_STEP, Turn

_GROWING = Decay(0.5, half_life=10_000, floor=2.0, shape="inverse")
_REACH, _POINTS = 7.0, 96  # of the integral, in standard deviations and in steps


@dataclass(frozen=True)
class Hopeful(Checked):
    """mean + std·(optimism + scale·z), with a normal z of its own for each candidate."""

    scale: Rate = 0.4
    # A short run cannot repay much exploring, and in a long one an unlucky arm needs another chance.
    optimism: Rate = _GROWING

    def _rates(self, scores: Scores, step: int) -> tuple[float, float]:
        return rate_at(self.optimism, step), scores.temper * rate_at(self.scale, step)

    def __call__(self, scores: Scores, k: int, turn: Turn) -> Array:
        (optimism, scale), scores = self._rates(scores, turn.step), scores.shortlist(k)
        if k > 1 or not len(scores.items):
            return scores.top(
                _values(scores.table, optimism, scale, turn.seed % 2**62, turn.number), k
            )
        place = _best(scores.table, optimism, scale, turn.seed % 2**62, turn.number)
        return scores.items[place : place + 1]

    def places(self, scores: Scores, tables: Array, turn: Turn, numbers: Array) -> Array:
        """The pick's place for each of many scores and turns, which differ only in tables and numbers."""
        return _best_of_each(tables, *self._rates(scores, turn.step), turn.seed % 2**62, numbers)

    def chances(self, scores: Scores, picks: Array, turn: Turn) -> Array:
        listed = scores.shortlist(len(picks))
        places = listed.places(picks).clip(max=len(listed.items) - 1)
        chances = _chances(listed.table, *self._rates(scores, turn.step), places)
        return chances * (listed.items[places] == picks)


@inline
def _scrambled(bits: np.uint64) -> np.uint64:
    """SplitMix64. Starting a NumPy generator would take longer than the whole decision."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def _spread(table: Array, place: int) -> float:
    """Never 0, so that ties fall at random."""
    return max(math.sqrt(table[1, place]), 1e-9 * (1 + abs(table[0, place])))


@inline
def _value(
    table: Array, place: int, optimism: float, scale: float, seed: int, number: int
) -> float:
    step = np.uint64(GOLDEN_STEP)
    start = _scrambled(_scrambled(np.uint64(seed) + step) + np.uint64(number) * step)
    bits = _scrambled(start + np.uint64(place + 1) * step)
    radius = math.sqrt(-2 * math.log(((bits >> np.uint64(32)) + 0.5) / 2**32))
    normal = radius * math.cos(2 * math.pi * (bits & np.uint64(2**32 - 1)) / 2**32)
    return table[0, place] + _spread(table, place) * (optimism + scale * normal)


@kernel
def _values(table: Array, optimism: float, scale: float, seed: int, number: int) -> Array:
    values = np.empty(table.shape[1])
    for place in range(len(values)):
        values[place] = _value(table, place, optimism, scale, seed, number)
    return values


@kernel
def _best(table: Array, optimism: float, scale: float, seed: int, number: int) -> int:
    return int(_values(table, optimism, scale, seed, number).argmax())


@kernel
def _best_of_each(tables: Array, optimism: float, scale: float, seed: int, numbers: Array) -> Array:
    places = np.empty(len(tables), np.int32)
    for at in range(len(tables)):
        places[at] = _best(tables[at], optimism, scale, seed, numbers[at])
    return places


@kernel
def _chances(table: Array, optimism: float, scale: float, places: Array) -> Array:
    """For the pick in slot s, the integral over its value of the chance that just s others are higher."""
    size, chances = table.shape[1], np.zeros(len(places))
    centres, widths = np.empty(size), np.empty(size)
    for place in range(size):
        centres[place] = table[0, place] + optimism * _spread(table, place)
        widths[place] = max(scale, 1e-6) * _spread(table, place)
    for slot, own in enumerate(places):
        # The product below steps where a sure rival stands, so each stretch between steps is summed apart.
        low, high = centres[own] - _REACH * widths[own], centres[own] + _REACH * widths[own]
        edges = [low, high]
        for other in range(size):
            if widths[other] < widths[own] / 4 and low < centres[other] < high and len(edges) < 16:
                edges.append(centres[other])
        edges.sort()
        higher, mass = np.empty(slot + 1), 0.0
        for stretch in range(len(edges) - 1):
            length = edges[stretch + 1] - edges[stretch]
            for point in range(_POINTS):
                angle = math.pi * (point + 0.5) / _POINTS  # points crowd at the edges
                value = edges[stretch] + length * (1 - math.cos(angle)) / 2
                density = math.exp(-(((value - centres[own]) / widths[own]) ** 2) / 2)
                weight = density * length * math.sin(angle)
                higher[:], higher[0] = 0, 1
                for other in range(size):
                    if other != own and centres[other] + _REACH * widths[other] > value:
                        above = normal_cdf((centres[other] - value) / widths[other])
                        for count in range(slot, 0, -1):
                            higher[count] += above * (higher[count - 1] - higher[count])
                        higher[0] *= 1 - above
                chances[slot] += weight * higher[slot]
                mass += weight
        chances[slot] = max(chances[slot] / mass, 1e-12)
    return chances
