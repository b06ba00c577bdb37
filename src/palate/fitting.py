"""From histories to a new mind."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from palate.catalogue import Catalogue
from palate.compute import Array, serial_blas
from palate.data.attributes import Records
from palate.data.features import Encoder, Regression
from palate.data.log import Log
from palate.data.scale import Scale
from palate.errors import InputError
from palate.exposures import Exposures
from palate.factor.factors import Factors
from palate.factor.model import Evidence, Model, Posterior
from palate.factor.output import Output
from palate.factor.rows import Rows
from palate.history import Histories
from palate.mind import Mind
from palate.reading import Drift, Reading

if TYPE_CHECKING:
    from palate.shards import Shards

GROWN_UP = 200  # answers, after which a fit freezes an item
_MAX_STILL_YOUNG = 5000
_HEARING, _LONGEST_HEARING = 30, 50_000  # answers: an item, and in all


class Material(NamedTuple):
    """What a fit starts from. Nothing else holds these, so a fit needs no lock."""

    reading: Reading
    catalogue: Catalogue
    histories: Histories
    people: Catalogue
    drift: Drift
    item_drift: Drift
    item_features: bool = False
    aliases: dict[str, str] | None = None
    previous: Posterior | None = None
    was_young: Array | None = None
    unanswered: Array | None = None  # for each of those
    exposures: list[Any] | None = None
    rows: Rows | None = None  # the histories' answers, if a cluster has them in blocks already

    @classmethod
    def of(cls, mind: Mind) -> "Material":
        return cls(
            mind.reading,
            mind.catalogue.frozen(),
            mind.histories.frozen(),
            mind.people.frozen(),
            dataclasses.replace(mind.drift),
            dataclasses.replace(mind.item_drift),
            mind.item_features,
            dict(mind.aliases),
            mind.posterior if mind.fitted_answers else None,
            mind.young.rows if mind.young else None,
            mind.young.unanswered.copy() if mind.young else None,
            mind.exposures.state(),
        )


def from_log(
    log: "Log | Shards",
    reading: Reading,
    items: Records | None,
    users: Records | None,
    half_lives: tuple[float | None, float | None],
    now: float,
) -> tuple[Material, list[str]]:
    """The material in a log and its tables, and notes on ids that do not match."""
    if not len(log):
        raise InputError("the log has no rows")
    if reading.objective == "rating" and reading.scale.values not in ("ratings", "binary"):
        raise InputError(
            f"objective='rating' needs ratings, and this log has {reading.scale.describe()}"
        )
    notes = []
    for role, table, ids in (("item", items, log.item_ids), ("user", users, log.user_ids)):
        if table is not None:
            matched = int((ids.find(table.ids) >= 0).sum())
            if not matched:
                raise InputError(
                    f"no id in the {role} table is in the log: the table has ids like "
                    f"{table.ids[:3]}, and the log {ids.ids[:3]}"
                )
            if missing := len(ids) - matched:
                fate = (
                    "inform the fit but are not offered" if role == "item" else "have no features"
                )
                notes.append(
                    f"{missing:,} of the log's {role}s are not in the {role} table: they {fate}"
                )
            if extra := len(table.ids) - matched:
                notes.append(
                    f"{extra:,} of the {role} table's ids are not in the log: they start as new"
                )
    catalogue = Catalogue.of(log.item_ids.ids, items or log.item_table, items is not None, now)
    histories = Histories.of_log(log) if isinstance(log, Log) else log.histories
    reading = reading.bounded_for(histories)
    drift, item_drift = (Drift(life, float(histories.packed.times.max())) for life in half_lives)
    people = Catalogue.of([], users, True, now)
    rows = None if isinstance(log, Log) else log.rows(reading, item_drift)
    parts = reading, catalogue, histories, people, drift, item_drift
    return Material(*parts, item_features=items is not None, rows=rows), notes


def blank(
    objective: str, like_at: float | None, half_lives: tuple[float | None, float | None]
) -> Mind:
    """A mind with no log: feedback above 0 is a like, or ratings are out of five."""
    if objective == "like":
        scale, output = Scale(like_at=like_at), Output.clipped(0, 1, 0.1, rate=0.1)
    else:
        scale, output = Scale("ratings", 1, 5, like_at or 4), Output.clipped(1, 5, 1.0)
    return Mind(
        Reading(objective, scale),
        Factors.empty(output),
        Catalogue.of([]),
        Histories.empty(),
        Catalogue.of([]),
        Drift(half_lives[0]),
        Drift(half_lives[1]),
        settled=np.zeros(0, bool),
    )


def learn(model: Model, material: Material, seed: int) -> Mind:
    reading, catalogue, histories, people, drift, item_drift = material[:6]
    histories = histories.repacked()
    rows = material.rows or reading.rows(histories, item_drift)
    evidence = reading.evidence(rows, len(catalogue.ids), histories, seed)
    if not evidence.n_answers:
        raise InputError("there are no answers to learn from yet")
    person_of = (
        np.array([people.ids.rows.get(str(id), -1) for id in histories.users.ids])
        if len(people.ids)
        else None
    )
    evidence = _with_features(
        evidence, catalogue if material.item_features else None, people, person_of
    )
    young = _young_items(evidence, material)
    if young.all() and not histories.packed.logged.any():
        evidence = dataclasses.replace(evidence, is_early=True)
    was_shown = evidence.is_chance and not reading.self_selected
    with serial_blas():
        posterior = model.fit(evidence, material.previous)
        mind = Mind(
            reading,
            posterior,
            catalogue,
            histories,
            people,
            drift,
            item_drift,
            ~young,
            rates=evidence.rates[0] if was_shown else None,
            aliases=material.aliases or {},
            exposures=Exposures.restore(material.exposures or []),
            item_features=material.item_features,
            fitted_answers=evidence.n_answers,
        )
        if person_of is not None:
            mind.user_prior = _user_prior(mind, person_of)
            mind.refresh(people.ids.ids)
        mind.welcome(np.flatnonzero(young))
        _describe_young(mind, evidence.by_item.counts)
        _teach_young(mind, young)
    if mind.young and material.was_young is not None and material.unanswered is not None:
        still = young[material.was_young]
        mind.young.unanswered[mind.young.rows.searchsorted(material.was_young[still])] = (
            material.unanswered[still]
        )
    return mind


def would_be_worse(model: Model, material: Material, seed: int) -> bool:
    """Whether a fit without the latest fifth of live answers predicts them clearly worse than the old."""
    histories, old = material.histories.repacked(), material.previous
    packed = histories.packed
    targets, informative = material.reading.targets(packed.values, packed.kinds)
    if old is None:
        return False
    fair = np.flatnonzero(informative & ~packed.logged & (packed.items < old.n_items))
    if material.was_young is not None:
        fair = fair[~np.isin(packed.items[fair], material.was_young)]
    held = np.sort(
        fair[np.argsort(packed.times[fair], kind="stable")][len(fair) - min(len(fair) // 5, 2000) :]
    )
    if len(held) < 20:
        return False
    keep = np.ones(len(targets), bool)
    keep[held] = False
    earlier = Histories(
        histories.users, histories.starts - held.searchsorted(histories.starts), packed.select(keep)
    )
    candidate = learn(model, material._replace(histories=earlier), seed)
    standing = dataclasses.replace(
        candidate, posterior=old, settled=np.ones(old.n_items, bool), young=None, user_prior=None
    )
    owners = histories.starts.searchsorted(held, side="right") - 1
    truth = (
        targets[held]
        if material.reading.objective == "rating"
        else material.reading.scale.liked(packed.values[held], packed.kinds[held])
    )

    def errors(mind: Mind) -> Array:
        moments = [
            mind.moments(
                mind.taste(str(histories.users.ids[owner])).belief,
                packed.items[held[owners == owner]],
            )
            for owner in np.unique(owners)
        ]
        return (mind.posterior.output.predict(np.hstack(moments)).mean - truth) ** 2

    gaps = errors(candidate) - errors(standing)
    return not gaps.mean() <= 2 * gaps.std() / np.sqrt(len(gaps))


def _with_features(
    evidence: Evidence, catalogue: Catalogue | None, people: Catalogue, person_of: Array | None
) -> Evidence:
    features = {}
    if catalogue:
        rows = np.arange(evidence.n_items)
        features["item_features"] = Encoder.fit(catalogue.attributes, rows).encode(
            catalogue.attributes, rows
        )
    if person_of is not None:
        rows = np.where(person_of < 0, len(people.ids), person_of)
        features["user_features"] = Encoder.fit(people.attributes, rows).encode(
            people.attributes, rows
        )
    return dataclasses.replace(evidence, **features) if features else evidence  # type: ignore[arg-type]


def _young_items(evidence: Evidence, material: Material) -> Array:
    """Those with no answers; and those with few, if they were young or nobody chose to see them."""
    answers = evidence.by_item.counts
    eligible = np.full(evidence.n_items, material.reading.scale.impressions)
    if material.was_young is not None:
        eligible[material.was_young] = True
    eligible &= (answers > 0) & material.catalogue.available
    # With no log, an early favourite is merely the first fair item found. Frozen, it would hold
    # all the others to the small share of slots that a policy risks on new items.
    hearing = min(_HEARING * evidence.n_items, _LONGEST_HEARING)
    in_hearing = evidence.n_answers < hearing and not material.histories.packed.logged.any()
    few = np.flatnonzero(eligible & (in_hearing | (answers < GROWN_UP)))
    young = answers == 0
    young[few[np.argsort(answers[few], kind="stable")[:_MAX_STILL_YOUNG]]] = True
    return young


def _describe_young(mind: Mind, answers: Array) -> None:
    """A like of an item with few answers says what a like of items with its attributes says."""
    young, posterior = mind.young, mind.posterior
    if (
        young
        and young.prior.parts
        and mind.reading.self_selected
        and isinstance(posterior, Factors)
    ):
        few = answers[young.rows] < 20
        mind.posterior = posterior.with_lines(young.rows[few], young.prior_means[few])
        mind.refresh(mind.histories.users.ids if mind.user_prior else [])


def _teach_young(mind: Mind, young: Array) -> None:
    if mind.young is None:
        return
    histories = mind.histories
    entries = np.flatnonzero(young[histories.packed.items])
    owners = np.searchsorted(histories.starts, entries, side="right") - 1
    for entry, owner in zip(entries.tolist(), owners.tolist(), strict=True):
        answer = histories.packed.answer(entry)
        place = mind.young.place(histories.packed.items[entry])
        target = mind.reading.target(answer.value, answer.kind)
        mind.teach(place, str(histories.users.ids[owner]), target, answer)


def _user_prior(mind: Mind, person_of: Array) -> Regression | None:
    """How tastes depend on attributes, from a sample of the users who have both."""
    rows = np.flatnonzero((person_of >= 0) & (np.diff(mind.histories.starts) > 0))
    rows = rows[:: 1 + len(rows) // 5000]
    if len(rows) < 10:
        return None
    tastes = np.array([mind.gaussian(str(mind.histories.users.ids[row]))[-1] for row in rows])
    return Regression.fit(mind.people.attributes, person_of[rows], tastes)


def summarise(mind: Mind, notes: list[str]) -> tuple[str, bool]:
    """What a fit found, and whether any of it is worth a warning."""
    histories, lines = mind.histories, mind.posterior.lines()
    items = histories.packed.items
    # Users must differ by more than how much they like everything.
    variety = lines[items[:: 1 + len(items) // 5000], 1:].var(axis=0).sum()
    if variety <= 0.005 * mind.posterior.output.noise:
        notes = [*notes, "learned no personal taste from this log: all users get the same order"]
    users = np.count_nonzero(np.diff(histories.starts))
    size = f"{len(items):,} rows, {users:,} users and {len(lines):,} items"
    scale = mind.reading.scale
    is_live = scale.values == "none" and not histories.packed.logged.any()
    values = scale.describe_like() if is_live else scale.describe()
    said = f"fitted {size} at rank {lines.shape[1] - 1}", f"values: {values}"
    return "\n".join(f"{line[0].upper()}{line[1:]}." for line in (*said, *notes)), bool(notes)
