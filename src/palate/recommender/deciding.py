"""From one user and a request's rules to a slate."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from palate.compute import Array
from palate.data.ids import distinct
from palate.data.interactions import tag
from palate.data.scale import TAKEN
from palate.factor.model import NO_ROWS
from palate.policies import Balanced, Greedy, Mixed, Policy, Turn
from palate.policies.picks import pick, snapshot_of
from palate.policies.scores import Scores
from palate.recommender.beliefs import CachedUser
from palate.recommender.listing import Listing
from palate.recommender.offer import Offer
from palate.recommender.rules import Rules
from palate.recommender.slate import Slate
from palate.recommender.state import ModelState
from palate.recommender.variety import Varied

_GREEDY = Greedy()


def decide(
    state: ModelState,
    user: str,
    k: int,
    rules: Rules,
    policy: Policy,
    variety: float,
    seed: int,
    key: int | str,
) -> Slate:
    """`user` is no alias, and is "" for nobody. `key` names the decision."""
    cached = state.beliefs[user]
    if rules.given is not None:
        cached = state.beliefs.with_cart(user, rules.given)
        # Nothing is stored, so nothing could be learned by exploring.
        policy = _GREEDY if isinstance(policy, Balanced) else policy
    turn = Turn(seed, tag(user) if (is_stable := rules.is_stable) else key, cached.n_items)
    if is_stable and isinstance(policy, Mixed):
        policy = policy.policy
    if variety:
        policy = _within_mixing(policy, lambda inner: Varied(inner, variety, state))
    start = rules.offset or 0
    length = min(start + k, len(state.catalogue.available)) or 1
    pins = _on_offer(state, rules)[:length] if len(rules.pins) else NO_ROWS
    is_listed = bool(rules.caps) or rules.offset is not None
    # In a listing, dormant items come after all others, or each page would rank another pool.
    offers = [_offer(state, user, cached, rules, pins, 0 if is_listed else length)]
    plain, inputs = _picks(state, offers, rules, pins, k, length, policy, turn)
    if is_listed and state.cold and len(pins) + len(inputs[2]) < length:
        offers.append(_offer(state, user, cached, rules, pins, len(state.catalogue.available) + 1))
        turn = Turn(seed, turn.key, turn.step)
        plain, inputs = _picks(state, offers, rules, pins, k, length, policy, turn)
    rows = np.concatenate([pins, inputs[2]]) if len(pins) else inputs[2]
    if is_stable:
        # Whatever the policy, this user gets this page every time.
        rows, inputs = rows[start:], (_GREEDY, plain, NO_ROWS, Turn(seed, key, 0))
    ids, link = state.catalogue.ids.ids, state.fitted.posterior.output.link
    return Slate(str(key), [ids[row] for row in rows.tolist()], rows, rules, plain, link, inputs)


def _on_offer(state: ModelState, rules: Rules) -> Array:
    """A pin overrules the user's history, and nothing that the request or the catalogue says."""
    pins = rules.pins
    kept = state.catalogue.available[pins] & (pins[:, None] != rules.excluded).all(axis=1)
    if rules.among is not None:
        kept &= rules.among[pins]
    return pins[kept if rules.candidates is None else kept & np.isin(pins, rules.candidates)]


def _offer(
    state: ModelState, user: str, cached: CachedUser, rules: Rules, pins: Array, length: int
) -> Offer:
    barred, candidates = cached.skipped if rules.repeats else cached.done, rules.candidates
    if rules.repeats == "only":
        pairs, scale = state.pairs(user), state.fitted.encoding.scale
        had = pairs.items[(pairs.outcomes == TAKEN) & scale.liked(pairs.values, pairs.outcomes)]
        had = distinct(np.concatenate([had, pins]))
        candidates = had if candidates is None else np.intersect1d(had, candidates, True)
    if len(pins):
        barred = barred[(barred[:, None] != pins).all(axis=1)]
    if len(rules.excluded):
        barred = np.concatenate([barred, rules.excluded])
    if (
        rules.boosts
        and state.ranking
        and (chance := state.ranking.arrivals.new_chance) < 1 <= chance * rules.boosts.highest
    ):
        # A boost that makes up for being dormant wakes an item, as a pin does.
        pins = np.append(pins, np.flatnonzero(chance * rules.boosts.factors >= 1).astype(np.int32))
    return state.scoring.offer(
        user, cached, state.cold, barred, candidates, rules.among, length, pins
    )


def _picks(
    state: ModelState,
    offers: list[Offer],
    rules: Rules,
    pins: Array,
    k: int,
    length: int,
    policy: Policy,
    turn: Turn,
) -> tuple[Scores, tuple[Policy, Scores, Array, Turn]]:
    """The scores as they are; and the policy as it was, the scores that it saw, its picks and its turn."""
    plain = offers[-1].scores()
    if len(pins):
        offers = [offer.without(pins) for offer in offers]
    if rules.boosts:
        offers = [rules.boosts.applied_to(offer, state.fitted.posterior.output) for offer in offers]
    scores = offers[0].scores() if len(pins) or rules.boosts or len(offers) > 1 else plain
    before, free = snapshot_of(policy), length - len(pins)
    if rules.caps or rules.offset is not None:
        page = min(k if rules.is_stable else max(k - len(pins), 1), length)
        policy, before = (
            _within_mixing(
                one, lambda inner: Listing(inner, offers[0], page, rules.caps, pins, *offers[1:])
            )
            for one in (policy, before)
        )
    return plain, (before, scores, pick(policy, scores, free, turn) if free else NO_ROWS, turn)


def _within_mixing(policy: Policy, wrap: Callable[[Policy], Policy]) -> Policy:
    """Mixing goes outermost, so that its propensities stay exact."""
    return (
        replace(policy, policy=wrap(policy.policy)) if isinstance(policy, Mixed) else wrap(policy)
    )
