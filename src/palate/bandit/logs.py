"""Logged decisions: from a table, a service's store, or Vowpal Wabbit's formats."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from palate.bandit import vowpal
from palate.compute import Array
from palate.data import names
from palate.data.ids import Id
from palate.data.reading import cells
from palate.data.reading.files import decode, parse, read_bytes, read_table
from palate.data.reading.sheets import headed
from palate.data.reading.table import Table
from palate.errors import InputError
from palate.events import stamp
from palate.store import files, open_store
from palate.store.rewards import Rewards

_MOST_COPIES = 20  # of a row, on average, when rows are repeated by their weights


class Logged(NamedTuple):
    contexts: list[Any]
    arms: list[Id]
    rewards: Array
    propensities: Array
    offered: list[Any] | None = None  # each row's arms, or arms with features; None for all arms
    source: str = "the log"
    until: float = 0.0  # the time of a store's last decision
    weights: Array | None = None  # the decisions that each row stands for, if some were dropped

    def take(self, rows: list[int]) -> Logged:
        contexts, arms, offered = (
            column and [column[row] for row in rows]
            for column in (self.contexts, self.arms, self.offered)
        )
        numbers = self.rewards[rows], self.propensities[rows]
        weights = None if self.weights is None else self.weights[rows]
        return Logged(
            contexts or [], arms or [], *numbers, offered, self.source, self.until, weights
        )

    def unweighted(self) -> Logged:
        """With each row as many times as its weight, so that rewards have their true rates."""
        if self.weights is None:
            return self
        unit = max(self.weights.min(), self.weights.mean() / _MOST_COPIES)
        copies = np.diff(np.round(self.weights.cumsum() / unit), prepend=0).astype(int)
        return self.take(np.repeat(np.arange(len(copies)), copies).tolist())._replace(weights=None)


def is_store(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    if not Path(source).is_file():
        return "://" in str(source)
    with Path(source).open("rb") as file:
        return file.read(15) == b"SQLite format 3"


def read_decisions(
    source: Any,
    *,
    arm: str | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    need_propensities: bool = True,
) -> Logged:
    """`arm`, `reward` and `propensity` name a table's columns. Its others, but for times, are the context."""
    if isinstance(source, Logged):
        return source
    if is_store(source):
        return _from_store(open_store(source))
    given = {"arm": arm, "reward": reward, "propensity": propensity}

    def is_name(cell: str) -> bool:
        return cell in given.values() or names.names(cell, *given, "cost")

    if not isinstance(source, str | os.PathLike):
        return _from_table(read_table(source), given, need_propensities)
    data, name = read_bytes(source), Path(source).name
    if not vowpal.recognises(decode(data[:1_000_000].rpartition(b"\n")[0] or data, name)):
        return _from_table(headed(parse(data, name), is_name), given, need_propensities)
    contexts, arms, costs, chances, offered, weights = zip(
        *vowpal.examples(decode(data, name), name), strict=True
    )
    return Logged(
        list(contexts),
        list(arms),
        _as_rewards(np.array(costs)),
        np.array(chances),
        _simplified(list(offered)),
        name,
        weights=np.array(weights) if len(set(weights)) > 1 else None,
    )


def _as_rewards(costs: Array) -> Array:
    return 0.0 - costs  # which, unlike negating, gives no -0


def _simplified(offered: list[Any]) -> list[Any] | None:
    """A few arms that never change are better learned each by itself than through features."""
    if not any(offered):
        return None
    distinct = {arm for arms in offered for arm in arms or ()}
    is_plain = len(distinct) <= 30 or not any(any(arms.values()) for arms in offered if arms)
    return [arms and list(arms) for arms in offered] if is_plain else offered


def _from_table(table: Table, given: dict[str, str | None], need_propensities: bool) -> Logged:
    if table.frame.is_empty():
        table.fail("there are no rows")
    found, headers = {}, table.frame.columns
    # Beside a revenue, a cost is only part of the reward.
    costs = [] if names.surest(headers, "gain") else names.surest(headers, "cost")
    for role, name in given.items():
        matches = names.surest(headers, role) or costs * (role == "reward")
        if name is not None or matches:
            found[role] = matches[0] if name is None else table.named(name, role)
        elif role != "propensity" or need_propensities:
            table.fail(f"no {role} column among {names.listing(headers)}; name it with {role}=")
    arms = _ids(table, found["arm"], "is no arm")
    chances = np.ones(table.frame.height)
    if "propensity" in found:
        column = table.frame[found["propensity"]]
        numbers = cells.try_numbers(column, table.point).fill_nan(None)
        table.refuse(
            ~numbers.is_between(0, 1, "right").fill_null(False),
            column,
            "is not a propensity, which is above 0 and at most 1",
        )
        chances = numbers.to_numpy()
    features = _contexts(table, list(found.values()))
    contexts = _as_dicts(features) if features.width else [{}] * len(arms)
    rewards = cells.numbers(table, found["reward"])
    is_cost = given["reward"] is None and names.names(found["reward"], "cost")
    return Logged(
        contexts, arms, _as_rewards(rewards) if is_cost else rewards, chances, None, table.source
    )


def _contexts(table: Table, taken: list[str]) -> pl.DataFrame:
    """The other columns, without ids and times."""
    others = [
        h for h in table.frame.columns if h not in taken and not names.names(h, "row", "time")
    ]
    columns = (cells.feature(table, header) for header in others)
    return pl.DataFrame([x.cast(pl.String) if x.dtype.is_temporal() else x for x in columns])


def _as_dicts(features: pl.DataFrame) -> list[dict[str, Any]]:
    """A column of JSON objects holds nested features."""
    contexts = features.to_dicts()
    for column in features.select(pl.col(pl.String)):
        if column.count() and column.str.starts_with("{").all():
            with contextlib.suppress(ValueError, RecursionError):
                parts = [text and json.loads(text) for text in column]
                for context, part in zip(contexts, parts, strict=True):
                    context[column.name] = part
    return contexts


def read_contexts(source: Any, user: str | None = None) -> tuple[Any, list[Id] | None]:
    """A table's rows as contexts, and the ids in its `user` column."""
    table = read_table(source, lambda cell: True)
    if table.frame.is_empty():
        table.fail("there are no rows")
    name = user and table.named(user, "user")
    features = _contexts(table, [name] if name else [])
    users = _ids(table, name) if name else None
    return features if features.width else [{}] * table.frame.height, users


def read_rewards(source: Any) -> tuple[list[Id], Array]:
    """From the columns decision and reward."""
    table = read_table(source, lambda cell: cell in ("decision", "reward"))
    decision, reward = (table.named(role, role) for role in ("decision", "reward"))
    return _ids(table, decision), cells.numbers(table, reward)


def _ids(table: Table, name: str, fault: str = "is no id") -> list[Id]:
    table.refuse(~cells.present(table.frame[name]), table.frame[name], fault)
    ids, rows = cells.ids(table, name)
    return [ids.ids[row] for row in rows]


def _from_store(store: Any) -> Logged:
    """A decision with no reward earns the served bandit's default, or is left out if it has none."""
    rows = sorted(store.decisions(), key=lambda decision: decision.time)
    if not rows or not rows[0].is_a_bandits:
        raise InputError(f"{store.name}: holds no decisions of a bandit")
    found = Rewards(rows)
    for event in store.events():
        found.hear(event)
    rewards = {id: sum(earned.values()) for id, earned in found.earned.items()}
    settings = files.from_bytes(store.generations.snapshot(), store.name)["settings"]
    default, now = settings["default_reward"], stamp(None, 0)
    # Clicks may still be on their way. Leave those decisions out, unless they are most of the log.
    settled = [row for row in rows if now - row.time > settings["wait"]]
    rows = settled if 2 * len(settled) > len(rows) else rows
    rows = [row for row in rows if default is not None or row.id in rewards]
    if not rows:
        raise InputError(f"{store.name}: holds no rewards")
    requests = [json.loads(row.context) for row in rows]
    return Logged(
        [request["context"] for request in requests],
        [row.shown[0] for row in rows],
        np.array([rewards.get(row.id, default) for row in rows]),
        np.array([json.loads(row.propensities)[0] for row in rows]),
        [request["arms"] for request in requests],
        store.name,
        rows[-1].time,
    )
