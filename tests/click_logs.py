"""A generated log of impressions, and what a recommender holds of a user."""

import numpy as np


def click_log(rng, users=300, rates=(0.1,) * 12, each=10):
    shown = rng.integers(len(rates), size=users * each)
    clicked = rng.random(len(shown)) < np.take(rates, shown)
    return {"user": np.repeat(np.arange(users), each), "item": shown, "clicked": clicked}


def held(rec, user):
    """Each item's value, weight and kind."""
    pairs, ids = rec._state.pairs(str(user)), rec._state.catalogue.ids.ids
    return {ids[row.item]: (row.value, row.weight, row.time, row.outcome) for row in pairs.rows()}
