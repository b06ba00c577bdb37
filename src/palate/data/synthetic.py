"""Made-up ratings of films, and a made-up grocer's orders, for demos and tests."""

import datetime
import itertools
from dataclasses import replace
from typing import Any, NamedTuple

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
_MEALS = {
    "Italian": "Spaghetti, Passata, Parmesan, Basil, Olive oil",
    "Mexican": "Tortillas, Black beans, Jalapeños, Avocados, Limes",
    "Indian": "Basmati rice, Lentils, Ginger, Coconut milk, Naan",
    "Baking": "Flour, Sugar, Vanilla, Cocoa, Crème fraîche",
    "Breakfast": "Oats, Honey, Greek yogurt, Blueberries, Maple syrup",
    "Barbecue": "Burgers, Buns, Ketchup, Charcoal, Sweetcorn",
    "Staples": "Milk, Bread, Eggs, Coffee, Tea, Bananas, Butter, Apples, Cat food, Nappies",
}
_BRANDS = ("Acme", "Hillside", "Thrift")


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


def orders(customers: int = 400, seed: int = 0) -> dict[str, list[Any]]:
    """A shop's export, by column. Customers keep to a brand, buy their own staples, and try a meal each time."""
    rng, start = np.random.default_rng(seed), datetime.datetime(2024, 1, 1, 9)
    aisles = {aisle: names.split(", ") for aisle, names in _MEALS.items()}
    products = [(aisle, name) for aisle, names in aisles.items() for name in names]
    lines = []
    for customer in range(customers):
        staples, brand = rng.choice(aisles["Staples"], 3, replace=False), rng.integers(3)
        for day in range(rng.integers(14), 180, rng.integers(10, 30)):
            summer = 1 + 4 * (day / 180) ** 4  # for the barbecue
            meal = list(aisles)[rng.choice(6, p=np.append(np.ones(5), summer) / (5 + summer))]
            time = str(start + datetime.timedelta(days=day, minutes=customer))
            for place, (aisle, name) in enumerate(products):
                if (aisle == meal or name in staples) and rng.random() < 0.8:
                    own = int(brand if rng.random() < 0.9 else rng.integers(3))
                    product = f"P{place:02}{own}", f"{_BRANDS[own]} {name}", aisle, _BRANDS[own]
                    listed = 1.5 + place % 5 - own / 4, f"2023-{1 + place % 12:02}-01"
                    lines.append((f"{day}-{customer}", 1000 + customer, time, 1, *product, *listed))
    names = "order_id customer_id date quantity sku name aisle brand price added"
    return dict(zip(names.split(), map(list, zip(*lines, strict=True)), strict=True))
