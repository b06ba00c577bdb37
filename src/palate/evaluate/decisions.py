"""`palate estimate`: candidate policies beside the one that made the log."""

import contextlib
import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from palate.bandit.bandit import Bandit
from palate.bandit.choice import Choice
from palate.bandit.logs import Logged, is_store, read_decisions
from palate.compute import Array, steps
from palate.errors import InputError, choose
from palate.evaluate.candidates import Found, report_on
from palate.evaluate.off_policy import METHODS, Weighed, cross_fitted, replay, weigh
from palate.loading import load_for_command
from palate.policies import Greedy, Hopeful, Policy, Random, by_name
from palate.policies.picks import is_deterministic, pick
from palate.recommender.cooldown import Cooldown, Page
from palate.recommender.recommender import Recommender
from palate.reports.report import Report
from palate.store import open_store
from palate.store.replay import digest, events_of
from palate.store.rewards import Rewards

_DRAWS = 20  # of a policy with no closed form: noisy for a row, and unbiased over the log
_AS_SAVED = "is judged as it was saved, and learns nothing from this log."
_AS_SAVED_STORE = (
    "is judged as it was saved: a file lacks all that the service has learned, which is kept in the "
    "store. The logging policy is the service itself. To judge a model that has learned from these "
    "decisions, give its name, as in --model hierarchical."
)
_UNREFITTED = (
    "learns from the store's events as they came, but lacks any refits that the service made."
)


def evaluate_decisions(
    source: Any,
    policies: Iterable[Any] | None = None,
    models: list[str] | None = None,
    methods: list[str] | None = None,
    rest: float = 600.0,
    seed: int = 0,
    **columns: Any,
) -> Report:
    """`policies` are names or objects. Each model is a bandit model's name, which is cross-fitted, or a file."""
    for method in methods or ():
        choose(dict.fromkeys((*METHODS, "replay")), method, "method")
    given = list(dict.fromkeys(map(str, models or ["hierarchical"])))
    names = [Path(model).name for model in given]
    loaded = {
        name if names.count(name) == 1 else model: load_for_command(model)
        if Path(model).is_file()
        else model
        for name, model in zip(names, given, strict=True)
    }
    store = open_store(source) if is_store(source) else None
    found: Found = {}
    caveats: dict[str, str] = {}
    if store and (first := next(store.decisions(), None)) and not first.is_a_bandits:
        if not all(isinstance(model, Recommender) for model in loaded.values()) or {
            *(methods or ())
        } - {"ips", "snips"}:
            raise InputError(
                "a recommender's store needs --model with a model file, and takes ips or snips"
            )
        for model, rec in loaded.items():
            chosen = by_name(policies or ("balanced", "ucb", "thompson"))
            rewards, weights = _slates(store, rec, chosen, rest)  # type: ignore[arg-type]
            for name, own in weights.items():
                found[f"{model}, {name}"] = {
                    m: weigh(rewards, own, m) for m in methods or ["snips"]
                }
                caveats[f"{model}, {name}"] = f"{model} {_UNREFITTED}"
        return report_on(store.name, rewards, found, "likes a slate", caveats)
    log = read_decisions(source, **columns)
    chosen = by_name(policies or ("greedy", "random"))
    for model, candidate in loaded.items():
        for name, worths in _arms(log, candidate, chosen, methods or ["dr", "snips"], seed).items():
            found[f"{model}, {name}"] = worths
            if isinstance(candidate, Bandit) and next(iter(worths)) != "replay":
                caveats[f"{model}, {name}"] = f"{model} {_AS_SAVED_STORE if store else _AS_SAVED}"
    return report_on(log.source, log.rewards, found, "reward a decision", caveats, log.weights)


def _distribution(policy: Policy, choice: Choice) -> Array:
    """The policy's chance for each arm that the choice was among."""
    _, scores, _, turn = choice.inputs
    size = len(scores.items)
    if isinstance(policy, Random):
        return np.full(size, 1 / size)
    if isinstance(policy, Hopeful):
        return np.array([policy.chances(scores, arm, turn)[0] for arm in scores.items[:, None]])
    draws = 1 if is_deterministic(policy) else _DRAWS
    picks = np.concatenate([pick(policy, scores, 1, turn) for _ in range(draws)])
    return np.bincount(scores.places(picks), minlength=size) / draws


def _arms(
    log: Logged, model: Any, chosen: dict[str, Policy], methods: list[str], seed: int
) -> Found:
    if isinstance(model, Recommender):
        raise InputError("this log is a bandit's, and that model file holds a recommender")
    everything, n = list(dict.fromkeys(log.arms)), len(log.arms)
    in_log = set(map(str, everything))
    if isinstance(model, Bandit):
        everything += [arm for arm in model.arms if str(arm) not in in_log]
    # For each policy and row: its chance for the logged arm, its expected guess, and its unlogged share.
    sums, logged_guess = np.zeros((len(chosen), 3, n)), np.empty(n)
    folds = cross_fitted(log, "hierarchical" if isinstance(model, Bandit) else model, seed)
    for row, critic in ((row, critic) for fold, critic in folds for row in fold.tolist()):
        context, offered = log.contexts[row], (log.offered and log.offered[row]) or everything
        actor = model if isinstance(model, Bandit) else critic
        guesses = {
            str(arm): mean for arm, (mean, _) in critic.predict(context, arms=offered).items()
        }
        (choice,) = actor.propose(context, offered, f"estimate-{row}", Greedy(), warming=False)
        labels = np.array(list(map(str, actor.on_offer(offered).ids)))
        means, logged_guess[row] = [guesses[label] for label in labels], guesses[str(log.arms[row])]
        for at, policy in enumerate(chosen.values()):
            chances = _distribution(policy, choice)
            unlogged = (
                0
                if isinstance(offered, dict)
                else chances @ [label not in in_log for label in labels]
            )
            sums[at, :, row] = chances @ (labels == str(log.arms[row])), chances @ means, unlogged
    found: Found = {}
    for (name, policy), (chance, expected, unlogged) in zip(chosen.items(), sums, strict=True):
        learner = (
            model.copy(policy)
            if isinstance(model, Bandit)
            else Bandit(model=model, policy=policy, seed=seed)
        )
        found[name] = {
            method: Weighed(replay(learner, log, seed))
            if method == "replay"
            else weigh(
                log.rewards,
                chance / log.propensities,
                method,
                (logged_guess, expected),
                float(np.average(unlogged, weights=log.weights)),
                counts=log.weights,
            )
            for method in methods
        }
    return found


def _slates(
    store: Any, rec: Recommender, chosen: dict[str, Policy], rest: float
) -> tuple[Array, dict[str, Array]]:
    """Replays the store, asking each policy for a slate wherever the service gave one."""
    decisions = sorted(
        (row for row in store.decisions() if row.items != "[]"), key=lambda row: row.time
    )
    if not decisions:
        raise InputError(f"{store.name}: holds no slates")
    slates, cooldown, rec.auto_refit = (
        [row.shown for row in decisions],
        Cooldown(rest),
        False,
    )
    # An empty slot earns 0 under any policy, so it has weight 1.
    rewards = np.zeros((len(decisions), max(map(len, slates))))
    weights = {name: np.ones_like(rewards) for name in chosen}
    events: Iterator[Any] = store.events()
    event, apply, likes = next(events, None), rec.rebasing(), Rewards(decisions, rec)
    names = {digest(name): name for name in rec.names()}  # of those whom an erasure may concern

    def catch_up(time: float) -> None:
        nonlocal event
        while event and event.received < time:
            with contextlib.suppress(InputError):  # the service refused it too
                for change in events_of(event, names):
                    apply(change)
                likes.hear(event)
            event = next(events, None)

    for at in steps("Replaying the store", len(decisions)):
        row, shown = decisions[at], slates[at]
        catch_up(row.time)
        request = json.loads(row.context)
        k, exclude = request.pop("k"), request.pop("exclude", None)
        for name, policy in chosen.items():
            draws, hits = 0, np.zeros(len(shown))
            while draws < _DRAWS:
                # Not the logged id, or the policy would share the logged one's luck.
                options = {"policy": policy, "id": f"{row.id}+{draws}", **request}
                ask = functools.partial(rec.recommend, row.user, k, **options)
                slate, draws = (
                    cooldown.slate(row.user, row.time, k, exclude, ask, request),
                    draws + 1,
                )
                same = [
                    str(ours) == str(theirs)
                    for ours, theirs in zip(slate.items, shown, strict=False)
                ]
                hits[: len(same)] += same
                if "offset" in request or (
                    is_deterministic(policy) and (slate.propensity == 1).all()
                ):
                    break
            weights[name][at, : len(shown)] = hits / draws / json.loads(row.propensities)
        if "offset" not in request:
            cooldown.note(Page(row.id, row.user, row.time, shown))
    catch_up(np.inf)
    for own, row, shown in zip(rewards, decisions, slates, strict=True):
        if earned := likes.earned.get(row.id):
            own[: len(shown)] = [earned.get(str(item), 0) for item in shown]
    return rewards, weights
