"""Logged decisions: from a table, a service's store, or Vowpal Wabbit's formats."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from palate.compute import Array
from palate.data import cells, columns, tables, vowpal
from palate.data.ids import Id
from palate.errors import InputError
from palate.events import stamp
from palate.store import files, open_store

_HEADERS = {
    "arm": ("arm", "armid", "action", "actionid", "choice", "item", "itemid", "variant"),
    "reward": ("reward", "click", "clicked", "conversion", "converted", "outcome"),
    "propensity": ("propensity", "propensityscore", "pscore", "probability", "prob", "actionprob"),
}
_NOT_CONTEXT = re.compile(r"^(unnamed.*|id|decision(id)?|eventid)$")


class Logged(NamedTuple):
    contexts: list[Any]
    arms: list[Id]
    rewards: Array
    propensities: Array
    offered: list[Any] | None = None  # each row's arms, or arms with features; None for all arms
    source: str = "the log"
    until: float = 0.0  # the time of a store's last decision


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
        return cell in given.values() or any(
            columns.squeeze(cell) in names for names in _HEADERS.values()
        )

    if not isinstance(source, str | os.PathLike):
        return _from_table(tables.read_table(source), given, need_propensities)
    data, name = tables.read_bytes(source), Path(source).name
    if not vowpal.recognises(tables.decode(data[:1_000_000])):
        return _from_table(tables.parse(data, name, is_name), given, need_propensities)
    contexts, arms, costs, chances, offered = zip(
        *vowpal.examples(tables.decode(data), name), strict=True
    )
    # Its labels are costs. Adding 0 turns -0 into 0.
    return Logged(
        list(contexts),
        list(arms),
        0.0 - np.array(costs),
        np.array(chances),
        _simplified(list(offered)),
        name,
    )


def _simplified(offered: list[Any]) -> list[Any] | None:
    """A few arms that never change are better learned each by itself than through features."""
    if offered[0] is None:
        return None
    distinct = {arm for arms in offered for arm in arms or ()}
    return [arms and list(arms) for arms in offered] if len(distinct) <= 30 else offered


def _from_table(
    table: tables.Table, given: dict[str, str | None], need_propensities: bool
) -> Logged:
    if table.frame.is_empty():
        table.fail("there are no rows")
    found = {}
    for role, name in given.items():
        matches = [
            header
            for known in _HEADERS[role]
            for header in table.frame.columns
            if columns.squeeze(header) == known
        ]
        if name is not None or matches:
            found[role] = matches[0] if name is None else columns.named(table, name, role)
        elif role != "propensity" or need_propensities:
            table.fail(
                f"no {role} column among {columns.listing(table.frame.columns)}; name it with {role}="
            )
    arms = _ids(table, found["arm"], "is no arm")
    chances = np.ones(table.frame.height)
    if "propensity" in found:
        column = table.frame[found["propensity"]]
        numbers = cells.try_numbers(column).fill_nan(None)
        table.refuse(
            ~numbers.is_between(0, 1, "right").fill_null(False),
            column,
            "is not a propensity, which is above 0 and at most 1",
        )
        chances = numbers.to_numpy()
    features = _contexts(table.frame.drop(found.values()))
    contexts = features.to_dicts() if features.width else [{}] * len(arms)
    return Logged(
        contexts,
        arms,
        cells.numbers(table, found["reward"]),
        chances,
        None,
        table.source,
    )


def _contexts(frame: pl.DataFrame) -> pl.DataFrame:
    """Without ids and times."""
    return pl.DataFrame(
        [
            _typed(column)
            for column in frame
            if not _NOT_CONTEXT.match(columns.squeeze(column.name))
            and columns.tier(column.name, "time") is None
        ]
    )


def read_contexts(source: Any, user: str | None = None) -> tuple[Any, list[Id] | None]:
    """A table's rows as contexts, and the ids in its `user` column."""
    table = tables.read_table(source, lambda cell: True)
    if table.frame.is_empty():
        table.fail("there are no rows")
    name = user and columns.named(table, user, "user")
    features = _contexts(table.frame.drop(name or []))
    users = _ids(table, name) if name else None
    return features if features.width else [{}] * table.frame.height, users


def read_rewards(source: Any) -> tuple[list[Id], Array]:
    """From the columns decision and reward."""
    table = tables.read_table(source, lambda cell: cell in ("decision", "reward"))
    decision, reward = (columns.named(table, role, role) for role in ("decision", "reward"))
    return _ids(table, decision), cells.numbers(table, reward)


def _ids(table: tables.Table, name: str, fault: str = "is no id") -> list[Id]:
    table.refuse(~cells.present(table.frame[name]), table.frame[name], fault)
    ids, rows = cells.ids(table, name)
    return [ids.ids[row] for row in rows]


def _typed(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        return column
    blanked = column.set(column.is_in(cells.NULLS), None) if column.dtype == pl.String else column
    numbers = cells.try_numbers(blanked)
    return (
        numbers.fill_nan(None)
        if numbers.null_count() == blanked.null_count()
        else column.cast(pl.String)
    )


def _from_store(store: Any) -> Logged:
    """A decision with no reward earns the served bandit's default, or is left out if it has none."""
    rewards, firsts = dict[str, float](), dict[str, str]()
    for event in store.events():
        id = firsts.get(event.decision, event.decision)
        if event.kind == "alias":
            firsts |= json.loads(event.detail)["value"]
        elif event.kind == "add_reward" or (event.kind == "reward" and id not in rewards):
            rewards[id] = rewards.get(id, 0) + event.value
    rows = sorted(store.decisions(), key=lambda decision: decision.time)
    if not rows or not rows[0].is_a_bandits:
        raise InputError(f"{store.name}: holds no decisions of a bandit")
    settings = files.from_bytes(store.snapshot_data(), store.name)["settings"]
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
        [json.loads(row.items)[0] for row in rows],
        np.array([rewards.get(row.id, default) for row in rows]),
        np.array([json.loads(row.propensities)[0] for row in rows]),
        [request["arms"] for request in requests],
        store.name,
        rows[-1].time,
    )
