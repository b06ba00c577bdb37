"""The kinds of user, each of which has a ranker of its own."""

import numpy as np

from palate.compute import Array
from palate.recommender.signals.timeline import LEAST_LIKE

KNOWN = "known"  # to the fit
NEWCOMER = "newcomer"  # who has only liked things
RESPONDER = "responder"  # a newcomer who has also passed things over
STRANGER = "stranger"  # who has liked nothing
KNOWN_CART = "known cart"  # a known user who is filling a basket
CART = "cart"  # anyone else who is
STAGES = KNOWN, NEWCOMER, RESPONDER, STRANGER, CART, KNOWN_CART


def stage_of(timeline: Array, is_known: bool) -> str:
    met = timeline["met"]
    if not (likes := np.count_nonzero(timeline["strength"][met] > LEAST_LIKE)):
        return STRANGER
    return KNOWN if is_known else NEWCOMER if likes == np.count_nonzero(met) else RESPONDER
