"""Expected rewards from the posteriors of a reward's chance and of its amount."""

import math
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array, inline, kernel
from palate.contextual.hierarchy.design import encode
from palate.contextual.hierarchy.form import Form
from palate.contextual.hierarchy.posterior import Posterior, contrasts, widen

_WIDEST = 2.0  # the sd of an amount's logarithm


class Scorer(NamedTuple):
    """Nothing in it changes, so a choice can be asked about later."""

    context: tuple[Array, Array, Array, Array, float]  # a side's arrays
    features: tuple[Array, Array, Array, Array, float]
    chance: Posterior  # each stands in for the other if that is not needed
    amount: Posterior
    smears: Array
    form: Form
    is_ranked: bool  # then an arm and its usual slot are hard to tell apart, and all doubt counts


@inline
def _product(
    form: Form, logit: float, logit_sd: float, size: float, size_sd: float
) -> tuple[float, float]:
    """The mean and sd of chance × amount, each from its values one sd to either side."""
    rate, rate_sd = 1.0, 0.0
    if form.has_chance:
        low, high = 1 / (1 + math.exp(logit_sd - logit)), 1 / (1 + math.exp(-logit_sd - logit))
        rate, rate_sd = (high + low) / 2, (high - low) / 2
    if form.is_skewed:
        size, size_sd = math.exp(size) * math.cosh(size_sd), math.exp(size) * math.sinh(size_sd)
    return rate * size, math.hypot(rate_sd * math.hypot(size, size_sd), rate * size_sd)


@kernel
def score(box: Any, contexts: Array, features: Array, arms: Array, reporting: bool) -> Array:
    """For a boxed scorer: (contexts, 2, arms) of a policy's means and variances.

    Those are of a standardised reward, or of its logarithm if amounts are skewed.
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
            logit = logit_sd = size_sd = 0.0
            size = form.level
            if form.has_chance:
                logit, logit_sd = chance[at, 0, place], math.sqrt(chance[at, 1, place])
            if form.has_amount:
                size += form.unit * amount[at, 0, place]
                size_sd = form.unit * math.sqrt(amount[at, 1, place])
            if form.is_skewed:
                size += math.log(scorer.smears[min(arms[place], len(scorer.smears) - 1)])
                size, size_sd = min(size, form.most), min(size_sd, _WIDEST)
            if reporting or not form.is_skewed:
                mean, sd = _product(form, logit, logit_sd, size, size_sd)
                mean, sd = (
                    (form.base + mean, sd) if reporting else (mean / form.spread, sd / form.spread)
                )
            else:
                rate = 1 / (1 + math.exp(-logit)) if form.has_chance else 1.0
                mean, sd = math.log(rate) + size, math.hypot((1 - rate) * logit_sd, size_sd)
            found[at, 0, place], found[at, 1, place] = mean, sd if reporting else sd * sd
    return found
