"""A made-up film catalogue and its ratings, for demos and tests."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from palate.compute import Array
from palate.data.attributes import Records
from palate.data.ids import Vocabulary
from palate.data.log import Log
from palate.data.scale import Outcome, Scale

_NOUNS = {
    "Sci-fi": "Orbit Nebula Android Starship Signal Colony Comet Wormhole",
    "Horror": "Crypt Haunting Cellar Ritual Seance Scarecrow Curse Asylum",
    "Romance": "Kiss Wedding Promise Valentine Courtship Serenade Embrace Honeymoon",
    "Western": "Canyon Outlaw Saloon Stampede Sheriff Frontier Ranch Stagecoach",
    "Comedy": "Mix-up Prank Roommate Fiasco Picnic Llama Shenanigan Talent-show",
    "Crime": "Heist Alibi Witness Ransom Detective Verdict Getaway Informant",
}
_ADJECTIVES = "Last Silent Crimson Endless Midnight Broken Golden Secret Distant Winter Little Lost"


class World(NamedTuple):
    log: Log
    genres: Array  # each item's genre
    appeal: Array  # (users, items): the rating that each user would give on average


def world(users: int = 600, items: int = 300, seed: int = 0) -> World:
    """People who each favour a genre or two, and mostly rate what is popular or in their line."""
    rng = np.random.default_rng(seed)
    names = list(_NOUNS)
    genre = np.arange(items) % len(names)
    taste = rng.dirichlet(np.full(len(names), 0.3), users)[:, genre]
    quality, fame = rng.normal(0, 0.4, items), rng.lognormal(0, 0.8, items)
    appeal = 2.6 + 2.4 * np.sqrt(taste) - 0.3 + quality + rng.normal(0, 0.3, (users, 1))
    chance = 1 - np.exp(-(0.03 + 0.7 * taste) * fame * rng.lognormal(0, 0.3, (users, 1)))
    user_rows, item_rows = np.nonzero(rng.random((users, items)) < chance)
    stars = np.round(appeal[user_rows, item_rows] + rng.normal(0, 0.6, len(user_rows))).clip(1, 5)
    pools = [
        rng.permutation(list(itertools.product(_ADJECTIVES.split(), nouns.split())))
        for nouns in _NOUNS.values()
    ]
    titles = []
    for item in range(items):
        sequel, place = divmod(item // len(names), len(pools[0]))
        words = ["The", *pools[genre[item]][place], *([str(sequel + 1)] if sequel else [])]
        titles.append(" ".join(words))
    genres = np.array(names)[genre]
    log = Log(
        Vocabulary(range(users)),
        Vocabulary(range(items)),
        user_rows.astype(np.int32),
        item_rows.astype(np.int32),
        stars,
        np.full(len(stars), Outcome.TAKEN, np.uint8),
        Scale.of_ratings(stars),
    )
    table = Records(list(range(items)), {"title": titles, "genre": genres.tolist()})
    return World(replace(log, item_table=table), genres, appeal)
