"""Expected rewards from the posteriors of a reward's chance and of its amount."""

import math
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, kernel
from palate.contextual.hierarchy.design import encode
from palate.contextual.hierarchy.form import Form
from palate.contextual.hierarchy.posterior import Posterior, contrasts, widen


class Scorer(NamedTuple):
    """Nothing in it changes, so a choice can be asked about later."""

    context: tuple[Array, Array, Array, Array, float]  # a side's arrays
    features: tuple[Array, Array, Array, Array, float]
    chance: Posterior  # each stands in for the other if that is not needed
    amount: Posterior
    smears: Array
    form: Form
    is_ranked: bool  # then an arm and its usual slot are hard to tell apart, and all doubt counts


@kernel
def score(box: Any, contexts: Array, features: Array, arms: Array, reporting: bool) -> Array:
    """For a boxed scorer: (contexts, 2, arms) of a policy's means and variances.

    When `reporting`, they are expected rewards and their whole standard deviations.
    """
    scorer = box[0]
    form = scorer.form
    x = encode(scorer.context, contexts, np.arange(len(contexts)))
    f = encode(scorer.features, features, np.arange(len(arms)))
    found = chance = amount = np.empty((len(x), 2, len(arms)))
    if form.has_chance:
        chance = contrasts(scorer.chance, x, f, arms)
        if reporting or scorer.is_ranked:
            widen(scorer.chance, x, f, arms, chance)
    if form.has_amount:
        amount = contrasts(scorer.amount, x, f, arms)
        if reporting or scorer.is_ranked:
            widen(scorer.amount, x, f, arms, amount)
    for at in range(len(x)):
        for place in range(len(arms)):
            mean, variance, size, doubt = 1.0, 0.0, form.level, 0.0
            if form.has_chance:
                logit, sd = chance[at, 0, place], math.sqrt(chance[at, 1, place])
                low, high = 1 / (1 + math.exp(sd - logit)), 1 / (1 + math.exp(-sd - logit))
                mean, variance = (high + low) / 2, ((high - low) / 2) ** 2
            if form.has_amount:
                size += form.unit * amount[at, 0, place]
                doubt = form.unit**2 * amount[at, 1, place]
            if form.is_skewed:
                size = math.exp(size) * scorer.smears[min(arms[place], len(scorer.smears) - 1)]
                size, doubt = size * math.cosh(doubt**0.5), (size * math.sinh(doubt**0.5)) ** 2
            mean, variance = mean * size, variance * (size**2 + doubt) + mean**2 * doubt
            if reporting:
                found[at, 0, place], found[at, 1, place] = form.base + mean, math.sqrt(variance)
            else:
                found[at, 0, place] = mean / form.spread
                found[at, 1, place] = variance / form.spread**2
    return found
