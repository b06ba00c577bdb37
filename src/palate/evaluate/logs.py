"""`palate evaluate`: every protocol that a log supports."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from palate.data.log import Log
from palate.data.reading.logs import read
from palate.data.reading.records import table_for
from palate.errors import InputError, choose
from palate.evaluate import next_likes, splits
from palate.evaluate.known_users import rating_accuracy, warm_ranking
from palate.evaluate.launch import Launch, launch
from palate.evaluate.new_users import BASELINES, open_catalogue, rated_replay
from palate.policies import POLICIES, Policy, by_name
from palate.policies.picks import name_of
from palate.recommender.recommender import Recommender
from palate.reports.report import Recommendation, Report
from palate.reports.results import Section

# Those that are most like serving come first.
PROTOCOLS = {
    "next-period": "like",
    "next-item": "like",
    "warm-ranking": "like",
    "open-catalogue": "like",
    "cart": "like",
    "rated-replay": "rating",
    "rating-accuracy": "rating",
    "launch": "like",
}
_ENOUGH_CASES = 100  # for a protocol to decide
_NEXT = {
    "next-item": next_likes.next_item,
    "next-period": next_likes.next_period,
    "cart": next_likes.cart,
}
_FOR_BANDITS = "bayes-ucb", "kl-ucb", "growing-ucb", "hopeful"
_USUAL_POLICIES = [name for name in POLICIES if name not in _FOR_BANDITS]
_LAUNCH_POLICIES = ("balanced", "greedy")


def evaluate_log(
    log: Any,
    *,
    policies: Iterable[str | Policy] | Mapping[str, str | Policy] | None = None,
    protocols: Iterable[str] | None = None,
    objective: str | None = None,
    model: Any = None,
    like_at: float | None = None,
    items: Any = None,
    by_time: bool | None = None,
    seed: int = 0,
    title: str = "Palate on your log",
) -> Report:
    """Compare policies and baselines on held-out parts of a log.

    `objective` keeps the protocols of that objective. `model` serves the rating protocols, or
    the like protocols if only those are run. `items` gives the launch protocol attributes.
    A dated log is split by time, unless `by_time` is false.
    """
    log = read(log)
    log = dataclasses.replace(log, scale=log.scale.with_like_at(like_at))
    if items is not None:
        log = dataclasses.replace(log, item_table=table_for(items, "item", log.item_ids))
    if min(len(log.user_ids), len(log.item_ids)) < 3:
        raise InputError(
            f"evaluation needs at least 3 users and 3 items; this log has {log.summary}"
        )
    chosen = by_name(policies or _USUAL_POLICIES)
    if taken := chosen.keys() & {*BASELINES}:
        raise InputError(f"{min(taken)!r} is a baseline's name; call the policy something else")
    if by_time:
        splits.times_of(log)  # refused here, and not by each protocol in turn
    in_time = splits.is_dated(log) if by_time is None else by_time
    lacking = {"next-item": not in_time, "next-period": not in_time, "cart": log.baskets is None}
    names = protocols or [name for name in PROTOCOLS if not lacking.get(name)]
    objectives = {name: choose(PROTOCOLS, name, "protocol") for name in names}
    if objective is not None:
        Recommender(objective, model=model)
        objectives = {name: aim for name, aim in objectives.items() if aim == objective}
    if log.scale.values != "ratings" and not protocols and objective != "rating":
        objectives = {name: aim for name, aim in objectives.items() if aim == "like"}

    aims = set(objectives.values())
    served = aims & {Recommender(model=model).objective} or aims
    models = {aim: Recommender(aim, model=model if aim in served else None).model for aim in aims}

    def fitted(train: Log, aim: str, described: bool = False) -> Recommender:
        """No baseline reads attributes, so only a launch does."""
        train = train if described else dataclasses.replace(train, item_table=None)
        return Recommender(aim, model=models[aim], seed=seed).fit(train)

    def run(protocol: str, aim: str) -> list[Section]:
        if protocol in _NEXT:
            first = chosen if policies else {"balanced": chosen["balanced"]}
            return _NEXT[protocol](lambda train: fitted(train, aim), log, first, seed)
        if protocol == "launch":
            world = Launch(log, seed)
            few = chosen if policies else {name: chosen[name] for name in _LAUNCH_POLICIES}
            return [launch(fitted(world.train, aim, described=True), world, few)]
        if protocol == "open-catalogue":
            split = splits.by_user(log, 200, 20, seed, in_time)
            return [open_catalogue(fitted(split.train, aim), split, chosen)]
        if protocol == "rated-replay":
            split = splits.by_user(log, 100, 100, seed, in_time)
            return [rated_replay(fitted(split.train, aim), split, chosen)]
        split = splits.by_row(log, 0.2, seed, in_time)
        if protocol == "warm-ranking":
            return [warm_ranking(fitted(split.train, aim), split, chosen)]
        return [rating_accuracy(fitted(split.train, aim), split)]

    sections: list[Section] = []
    for protocol, aim in objectives.items():
        try:
            sections += run(protocol, aim)
        except InputError as error:
            if len(objectives) == 1:
                raise
            sections.append(
                Section(protocol.replace("-", "_"), protocol.capitalize(), f"Not run: {error}.")
            )
    how = "by time" if in_time else f"at random, with seed {seed}"
    about = f"{log.summary}.\nSplit {how}. Intervals are 95%, over users."
    about += " Those of a section's differences hold together."
    about += "".join(f" The {aim} model is {name_of(models[aim])}." for aim in sorted(models))
    if log.scale.impressions:
        about += " An item that the log never showed to a user counts as a miss, which favours what was shown most."
    cases = [min(one.lead.cases, _ENOUGH_CASES) if one.lead else 0 for one in sections]
    if cases:
        sections.insert(0, sections.pop(cases.index(max(cases))))
    return Report(title, about, sections, recommendation=_recommendation(sections))


def _recommendation(sections: list[Section]) -> Recommendation | None:
    """By the first section."""
    leads = [section.lead for section in sections if section.lead]
    if not leads:
        return None
    lead, *others = leads
    ours = "Palate" if lead.ours == "Palate" else f"Palate, with the {lead.ours} policy"
    reason = (
        f"The deciding test is “{sections[0].title}”, on {lead.cases:,} cases, "
        f"where {lead.rival} was the best baseline. There {lead}"
    )
    if others:
        won, lost = sum(x.gap.low > 0 for x in others), sum(x.gap.high < 0 for x in others)
        reason += f" Of the other tests ({len(others)}), Palate clearly wins {won} and clearly loses {lost}."
    return Recommendation.of(ours if lead.gap.mean > 0 else lead.rival, lead.is_clear, reason)
