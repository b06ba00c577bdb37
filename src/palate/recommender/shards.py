"""A log that a cluster holds in blocks, by user and by item. See docs/guides/production.md.

This process sees ids, a line for each user and item, and one block at a time.
"""

import functools
import itertools
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from palate.compute import Array, steps
from palate.compute.cluster import Cluster, current
from palate.compute.sorting import group
from palate.data.ids import Id, Vocabulary
from palate.data.log import REPEATS, Log
from palate.data.reading.contents import SAMPLE
from palate.data.reading.folders import Parquet
from palate.data.reading.logs import read
from palate.data.reading.options import Options
from palate.data.reading.parser import LogParser, interpreted, time_range
from palate.data.reading.shapes import as_events
from palate.data.reading.sheets import Sheet
from palate.data.reading.table import Table
from palate.data.scale import Scale
from palate.errors import InputError
from palate.factor.rows import Rows, balanced_edges, deliver
from palate.recommender.decay import TimeDecay
from palate.recommender.histories import HistoryTable
from palate.recommender.targets import TargetEncoding

_ROWS_A_SHARD = 8_000_000
_SAMPLE = 1_000_000  # values, from which the scale is read
_SPREAD: Any = {"scheduling_strategy": "SPREAD"}


class _Summary(NamedTuple):
    users: list[Id]
    items: list[Id]
    counts: Array  # each user's rows
    sample: tuple[Array, Array]  # some values, and their items
    times: tuple[float, float]
    way: str  # of reading the times
    dropped: dict[str, int]


def read_shards(source: Any, **options: Any) -> Shards:
    """`palate.read` on a cluster. Only Parquet with a row an event can be split; the rest is read here first."""
    cluster, parquet = current(), Parquet.at(source)
    if cluster is None:
        raise InputError("read_shards needs a cluster; call it inside `with palate.connect(…):`")
    given = Options(**options)
    if not parquet or not _is_flat(start := parquet.table(0, SAMPLE), given):
        log = read(source, **options)
        shard, summary = _summarised(log.events, "", len(log.events))
        return Shards(cluster, [cluster.put(shard)], [summary], log)
    parser = LogParser(start, given, parquet.scan)
    edges = np.linspace(0, len(parquet), _blocks(cluster, len(parquet)) + 1).astype(int)
    started = [
        cluster.start(_parse, parquet, parser, *rows, num_returns=2, **_SPREAD)
        for rows in itertools.pairwise(np.unique(edges).tolist())
    ]
    summaries = [cluster.get(started[at][1]) for at in steps("Reading shards", len(started))]
    if len(ways := {summary.way for summary in summaries} - {""}) > 1:
        raise InputError(
            f"{parser.source}: some times read as {' and some as '.join(sorted(ways))}; store them "
            "as timestamps, or ignore them with time='none'"
        )
    return Shards(cluster, [shard for shard, _ in started], summaries, parser)


def _is_flat(table: Table, options: Options) -> bool:
    """Whether it has a row for each event already."""
    return as_events(Sheet.of(table), options)[0].frame.equals(table.frame)


def _blocks(cluster: Cluster, rows: int) -> int:
    """The same number for each core, so that none waits for another."""
    return cluster.cores * -(-rows // (cluster.cores * _ROWS_A_SHARD))


def _parse(parquet: Parquet, parser: LogParser, start: int, stop: int) -> tuple[Log, _Summary]:
    return _summarised(*parser.parse(parquet.table(start, stop, parser.used)), len(parquet))


def _summarised(log: Log, way: str, total: int) -> tuple[Log, _Summary]:
    rows = np.arange(len(log) * (total <= _SAMPLE))
    if total > _SAMPLE and len(log):
        # At random, since logs can be periodic; and with the rarest values, which set a scale's ends.
        drawn = np.random.default_rng(0).integers(len(log), size=len(log) * _SAMPLE // total)
        firsts = pl.Series(log.ratings).arg_unique().head(100).to_numpy()
        rows = np.concatenate([drawn, firsts, [log.ratings.argmin(), log.ratings.argmax()]])
    counts = np.bincount(log.user_rows, minlength=len(log.user_ids))
    ids, sample = (log.user_ids.ids, log.item_ids.ids), (log.ratings[rows], log.item_rows[rows])
    return _nameless(log), _Summary(*ids, counts, sample, time_range(log.times), way, log.dropped)


def _nameless(log: Log) -> Log:
    """Ids are kept once, in this process, and not with every block."""
    none = Vocabulary()
    return replace(
        log, user_ids=none, item_ids=none, item_table=None, user_table=None, unmerged=None
    )


class Shards:
    """What a fit needs of a log. Users and items are numbered just as `palate.read` numbers them."""

    def __init__(
        self,
        cluster: Cluster,
        shards: list[Any],
        summaries: list[_Summary],
        source: LogParser | Log,
    ) -> None:
        """The shards are parsed, and still to be interpreted; or they are a whole log."""
        self.cluster, self.item_table = cluster, getattr(source, "item_table", None)
        self.reading = source.reading
        self.user_ids = Vocabulary(dict.fromkeys(id for s in summaries for id in s.users))
        self.item_ids = Vocabulary(dict.fromkeys(id for s in summaries for id in s.items))
        counts, dropped = np.zeros(len(self.user_ids), np.int64), Counter[str]()
        numberings, samples = [], []
        for summary in summaries:
            users, items = self.user_ids.find(summary.users), self.item_ids.find(summary.items)
            counts[users] += summary.counts
            dropped.update(summary.dropped)
            numberings.append(cluster.put((users, items)))
            samples.append((summary.sample[0], items[summary.sample[1]]))
        if isinstance(source, Log):
            self.scale, times = source.scale, None
        else:
            values, items = map(np.concatenate, zip(*samples, strict=True))
            source.check_dropped(int(counts.sum()), dropped)
            self.scale = source.scale(values, items)
            times = min(s.times[0] for s in summaries), max(s.times[1] for s in summaries)
        # Ray can remake a lost block only from inputs that are still referred to.
        self._inputs = numberings, shards if times is None else None
        self.edges = balanced_edges(counts, _blocks(cluster, max(int(counts.sum()), 1)))
        self.blocks = _shuffle(
            cluster,
            functools.partial(_split_by_user, self.scale, times),
            list(zip(shards, numberings, strict=True)),
            functools.partial(_merge_users, len(self.item_ids)),
            self.edges,
        )
        self.events = self.pairs = self._on_disk(merged=True)
        if repeats := int(counts.sum()) - len(self):
            self.events = self._on_disk(merged=False)
            dropped[REPEATS] += repeats
        self.dropped = dict(dropped)

    def __len__(self) -> int:
        return int(self.pairs.starts[-1])

    def _on_disk(self, merged: bool) -> HistoryTable:
        """A model keeps every history. Here they pass through to unnamed files, mapped read-only."""
        files: dict[str, Any] = defaultdict(tempfile.TemporaryFile)
        counts = []
        for at in steps("Grouping by user", len(self.blocks)):
            starts, log = self.cluster.get(self.blocks[at])[0 if merged else -1]
            if self.scale.counts_impressions:  # a block with no repeats would lack the column
                log = replace(log, weights=np.ascontiguousarray(log.interactions.weights))
            counts.append(np.diff(starts))
            for name in log.columns:
                files[name].write(getattr(log, name).data)
        columns: Any = {}
        for name, file in files.items():
            with file:
                file.flush()
                columns[name] = np.asarray(np.memmap(file, getattr(log, name).dtype, "r"))
        starts, whole = np.append(0, np.concatenate(counts).cumsum()), replace(log, **columns)
        return HistoryTable(self.user_ids, starts, whole.interactions)

    def rows(self, encoding: TargetEncoding, decay: TimeDecay) -> RemoteRows:
        pairs = zip(self.blocks, self.edges, strict=False)
        blocks = [
            self.cluster.start(_rows, block, encoding, decay, first) for block, first in pairs
        ]
        return RemoteRows(self.cluster, blocks)


def _shuffle(
    cluster: Cluster,
    split: Callable[..., list[Any]],
    sources: list[tuple[Any, ...]],
    merge: Callable[..., Any],
    edges: list[int],
) -> list[Any]:
    """Split each source at the edges, and merge the parts that fall between each two."""
    ranges = list(itertools.pairwise(edges))
    # The spare result makes Ray return a list even for one range.
    parts = [
        cluster.start(_padded, split, edges, *source, num_returns=len(edges)) for source in sources
    ]
    return [
        cluster.start(merge, stop - start, *(of[at] for of in parts), **_SPREAD)
        for at, (start, stop) in enumerate(ranges)
    ]


def _padded(split: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
    return [*split(*arguments), None]


def _split_by_user(
    scale: Scale,
    times: tuple[float, float] | None,
    edges: list[int],
    shard: Log,
    numbering: tuple[Array, Array],
) -> list[Log]:
    users, items = numbering
    block_of = np.searchsorted(edges, users, side="right").astype(np.int32) - 1
    within = (users - np.take(edges, block_of)).astype(np.int32)
    log = interpreted(shard, scale, *times) if times else shard
    log = replace(log, user_rows=within[log.user_rows], item_rows=items[log.item_rows])
    starts, order = group(block_of[shard.user_rows], len(edges) - 1)
    return [log.select(order[start:stop]) for start, stop in itertools.pairwise(starts)]


def _merge_users(n_items: int, n_users: int, *parts: Log) -> list[tuple[Array, Log]]:
    """The block's pairs by user; and then its events, if those differ."""
    log = Log.joined(Vocabulary(range(n_users)), Vocabulary(range(n_items)), parts).merged()
    grouped = (own.by_user() for own in ([log, log.events] if log.unmerged else [log]))
    return [(starts, replace(_nameless(own), user_rows=None)) for starts, own in grouped]  # type: ignore[arg-type]


def _rows(
    block: list[tuple[Array, Log]], encoding: TargetEncoding, decay: TimeDecay, first: int
) -> Rows:
    starts, pairs = block[0]
    return encoding.rows(HistoryTable(Vocabulary(), starts, pairs.interactions), decay, first)


class RemoteRows(Rows):
    """The same map, over blocks that stay where Ray has put them."""

    def __init__(self, cluster: Cluster, blocks: list[Any]) -> None:
        vars(self).update(_cluster=cluster, _blocks=blocks)

    def __getattr__(self, name: str) -> Any:
        if name in ("starts", "columns", "targets", "weights"):
            raise InputError(
                "this model needs the whole log in one process; use likes or pmf on Ray"
            )
        raise AttributeError(name)

    @cached_property
    def counts(self) -> Array:
        return np.concatenate(self.map(_counts))

    def map(self, work: Callable[..., Any], *shared: Any, into: Sequence[Array] = ()) -> list[Any]:
        cluster, arguments = self._cluster, self._cluster.put(shared)
        started = [cluster.start(_map_blocks, work, block, arguments) for block in self._blocks]
        return [deliver(own, found, into) for task in started for own, found in cluster.get(task)]

    def transposed(self, n_columns: int) -> Rows:
        counted = [self._cluster.start(_count_columns, block, n_columns) for block in self._blocks]
        edges = balanced_edges(sum(map(self._cluster.get, counted)), len(self._blocks))
        sources = [(block,) for block in self._blocks]
        blocks = _shuffle(self._cluster, _split_by_column, sources, _merge_columns, edges)
        return RemoteRows(self._cluster, blocks)


def _map_blocks(work: Callable[..., Any], rows: Rows, shared: tuple[Any, ...]) -> list[Any]:
    return [(block.own, work(block, *shared)) for block in rows.blocks]


def _counts(block: Rows) -> Array:
    return block.counts


def _count_columns(rows: Rows, n_columns: int) -> Array:
    return np.bincount(rows.columns, minlength=n_columns)


def _split_by_column(edges: list[int], rows: Rows) -> list[Rows]:
    return list(itertools.starmap(rows.transposed(edges[-1]).part, itertools.pairwise(edges)))


def _merge_columns(_: int, *parts: Rows) -> Rows:
    return Rows.beside(parts)
