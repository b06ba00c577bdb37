"""From histories to a new state."""

from dataclasses import replace
from typing import Any

import numpy as np

from palate import gaussian
from palate.compute import Array, serial_blas, together
from palate.data.catalogue import Catalogue
from palate.data.features import Encoder, Regression
from palate.data.scale import Scale, is_taken_up
from palate.errors import InputError
from palate.factor.factors import Factors
from palate.factor.likes import Hybrid, Likes
from palate.factor.model import Evidence, Feedback, Model, Posterior, model_for
from palate.factor.output import Output
from palate.recommender.beliefs import BeliefCache
from palate.recommender.cold_items import ColdItems
from palate.recommender.cold_start import COLD_START
from palate.recommender.decay import TimeDecay
from palate.recommender.fitted import FittedModel
from palate.recommender.histories import HistoryTable, PackedHistories
from palate.recommender.hybrid import fit_ranking
from palate.recommender.ranking.ranking import Ranking
from palate.recommender.state import ModelState
from palate.recommender.targets import TargetEncoding
from palate.recommender.training_data import HalfLives, TrainingData
from palate.recommender.users import PackedUsers, Users


def blank(objective: str, like_at: float | None, half_lives: HalfLives) -> ModelState:
    """A state with no log: feedback above 0 is a like, or ratings are out of five."""
    if objective == "like":
        encoding = TargetEncoding(Feedback.IMPRESSIONS, Scale(like_at=like_at))
        output = Output.clipped(0, 1, 0.1, rate=0.1)
    else:
        encoding = TargetEncoding(Feedback.RATINGS, Scale("ratings", 1, 5, like_at or 4))
        output = Output.clipped(1, 5, 1.0)
    none = np.zeros(0, bool)
    fitted = FittedModel(encoding, Factors.empty(output), none, none, has_no_log=True)
    users = PackedUsers(PackedHistories(HistoryTable.empty()), Catalogue.of([]), {})
    return ModelState(fitted, Catalogue.of([]), users, *map(TimeDecay, half_lives))  # type: ignore[arg-type]


def learn(model: Model, data: TrainingData, seed: int) -> ModelState:
    profile_rows = data.profiles.ids.find(data.events.users.ids) if len(data.profiles.ids) else None
    # The factors of likes read no features, and those of a million items would be large.
    is_plain = type(model) in (Likes, Hybrid) and data.encoding.feedback is Feedback.IMPLICIT
    evidence = _evidence(
        replace(data, uses_item_features=False) if is_plain else data, profile_rows, seed
    )
    counts, eligible = (
        evidence.by_item.counts,
        np.full(evidence.n_items, data.encoding.scale.impressions),
    )
    eligible[list(data.ignored)] = True
    met = counts.astype(float)
    if data.previous_ranking:
        rows = np.array(list(data.ignored), int)
        met[rows] += data.previous_ranking.arrivals.passed_by(rows) * (counts[rows] > 0)
    is_cold = COLD_START.cold_after_fit(met, eligible & data.catalogue.available, data.has_log)
    with serial_blas():
        posterior, ranking = _fit(model, data, evidence)
        fitted = FittedModel(
            data.encoding,
            posterior,
            warm=~is_cold,
            seen=counts > 0,
            n_interactions=evidence.n_interactions,
            uses_item_features=data.uses_item_features,
            rates=evidence.rates if evidence.feedback is Feedback.IMPRESSIONS else None,
            has_no_log=not data.has_log and ranking is None,
        )
        users = PackedUsers(PackedHistories(data.events), data.profiles, data.aliases)
        if profile_rows is not None and fitted.factors:
            users = replace(users, prior=_user_prior(fitted, users, data, profile_rows))
        cold = None
        if len(rows := np.flatnonzero(is_cold)):
            cold = ColdItems.of(fitted, data.catalogue.attributes, rows, data.item_decay)
            fitted = _with_described_items(fitted, cold, counts)
        decays = data.user_decay, data.item_decay
        state = ModelState(fitted, data.catalogue, users, *decays, cold, ranking, data.shown)
        if cold:
            _teach_cold_items(state, data.pairs.select(is_cold[data.pairs.rows.items]))
            cold.ignored[:] = [data.ignored.get(row, 0) for row in rows.tolist()]
    return state


def _fit(model: Model, data: TrainingData, evidence: Evidence) -> tuple[Posterior, Ranking | None]:
    def fit() -> Posterior:
        return model_for(model, evidence.feedback).fit(
            evidence, data.previous and data.previous.posterior
        )

    if not (isinstance(model, Hybrid) and evidence.feedback is Feedback.IMPLICIT):
        return fit(), None

    def fit_taste(part: TrainingData) -> Factors:
        return model.fit(_evidence(replace(part, uses_item_features=False), None, evidence.seed))

    seen = evidence.by_item.counts > 0
    posterior, ranking = together(
        fit, lambda: fit_ranking(data, seen, model, fit_taste, evidence.seed)
    )
    return posterior, ranking


def _evidence(data: TrainingData, profile_rows: Array | None, seed: int) -> Evidence:
    encoding, scale, n_items = data.encoding, data.encoding.scale, len(data.catalogue.ids)
    more: dict[str, Any] = {}
    if encoding.feedback is Feedback.RATINGS:
        more |= {"low": scale.low, "high": scale.high, "levels": scale.levels}
    if encoding.feedback is Feedback.IMPLICIT:
        more |= _self_selection(data.pairs)
    if data.uses_item_features:
        more["item_features"] = _features(data.catalogue, np.arange(n_items))
    if profile_rows is not None:
        rows = np.where(profile_rows < 0, len(data.profiles.ids), profile_rows)
        more["user_features"] = _features(data.profiles, rows)
    by_user, events = data.rows or encoding.rows(data.pairs, data.item_decay), data.events
    evidence = Evidence(
        by_user, n_items, encoding.feedback, events=(events.starts, events.rows), seed=seed, **more
    )
    if not evidence.n_interactions:
        raise InputError("there is no feedback to learn from yet")
    return evidence


def _features(table: Catalogue, rows: Array) -> Array:
    return Encoder.fit(table.attributes, rows).encode(table.attributes, rows)


def _self_selection(table: HistoryTable) -> dict[str, Any]:
    """Live interactions are like the log's if their user never passed anything over."""
    pairs, counts = table.rows, table.counts
    if pairs.logged.all():
        return {"in_log": counts > 0}
    owners = table.owners
    in_log, passes = (
        np.bincount(owners[rows], minlength=len(counts)) > 0
        for rows in (pairs.logged, ~pairs.logged & ~is_taken_up(pairs.outcomes))
    )
    return {"self_selected": pairs.logged | ~passes[owners], "in_log": in_log}


def _user_prior(
    fitted: FittedModel, users: Users, data: TrainingData, profile_rows: Array
) -> Regression | None:
    """How users' weights depend on their attributes, from a sample of those who have both."""
    rows = np.flatnonzero((profile_rows >= 0) & (data.pairs.counts > 0))
    rows, beliefs = rows[:: 1 + len(rows) // 5000], BeliefCache(fitted, users, data.user_decay)
    if len(rows) < 10:
        return None
    names = (str(data.pairs.users.ids[row]) for row in rows.tolist())
    weights = np.array([gaussian.mean(fitted.gaussian(beliefs[name].belief)) for name in names])
    return Regression.fit(data.profiles.attributes, profile_rows[rows], weights)


def _with_described_items(fitted: FittedModel, cold: ColdItems, counts: Array) -> FittedModel:
    """A like of an item with few interactions says what a like of items with its attributes says."""
    is_implicit = fitted.encoding.feedback is Feedback.IMPLICIT
    if not (cold.prior.parts and is_implicit and isinstance(fitted.posterior, Factors)):
        return fitted
    few = counts[cold.rows] < COLD_START.described_below
    return replace(
        fitted, posterior=fitted.posterior.with_loadings(cold.rows[few], cold.prior_means[few])
    )


def _teach_cold_items(state: ModelState, about_them: HistoryTable) -> None:
    for row in np.flatnonzero(about_them.counts).tolist():
        user = str(about_them.users.ids[row])
        state.teach(user, state.gaussian(user), about_them.of(row))
