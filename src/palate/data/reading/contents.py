"""What a log's columns hold, judged from a sample of its rows."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from palate.compute import Array
from palate.data.event_names import is_event, is_surely_event
from palate.data.reading import cells, times
from palate.data.reading.table import Table
from palate.data.reading.values import guess_values

SAMPLE = 5000  # rows
_ENOUGH = 10  # rows, below which a pattern may be chance
_MOST_EVENTS = 200  # names
_LARGEST_USUAL_COUNT = 10_000


class Contents:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._sample = table.frame.gather_every(1 + (table.frame.height - 1) // SAMPLE)

    def _numbers(self, header: str) -> Array:
        return cells.try_numbers(self._sample[header], self._table.point).drop_nulls().to_numpy()

    def _not_blank(self, header: str) -> pl.Series:
        return cells.blanked(self._sample[header], is_numeric=True).drop_nulls()

    def filled(self, header: str) -> int:
        return cells.present(self._sample[header]).sum()  # type: ignore[return-value]

    def is_filled(self, header: str) -> bool:
        return self._table.frame[header].count() > 0

    def is_constant(self, header: str) -> bool:
        column = self._sample[header]
        return not column.count() or (len(column) >= _ENOUGH and column.n_unique() == 1)

    def says_nothing(self, header: str) -> bool:
        """It is blank, 0 or one word throughout."""
        return self.is_constant(header) and not self._numbers(header).any()

    def may_be_opinion(self, header: str) -> bool:
        return not self.says_nothing(header) and not self.counts_up(header)

    def is_attribute(self, header: str, owners: Iterable[str]) -> bool:
        """Whether it is the same wherever its item is, like a price; or its user, like an age."""
        column = self._sample[header]
        for owner in owners:
            pairs = pl.DataFrame({"owner": self._sample[owner], "cell": column})
            distinct = pairs["owner"].n_unique()
            if len(pairs) >= distinct + 2 * _ENOUGH and pairs.n_unique() == distinct:
                return column.n_unique() > 1
        return False

    def holds_numbers(self, header: str) -> bool:
        """Mostly, so that a stray word is refused and does not hide the column."""
        return len(self._numbers(header)) > len(self._not_blank(header)) / 2

    def holds_flags(self, header: str) -> bool:
        return int(np.isin(self._numbers(header), (0, 1)).sum()) == len(self._sample)

    def holds_small_numbers(self, header: str) -> bool:
        return self.holds_numbers(header) and bool(
            np.median(self._numbers(header)) <= _LARGEST_USUAL_COUNT
        )

    def holds_ratings(self, header: str) -> bool:
        numbers = self._numbers(header)
        return (
            0 < numbers.max(initial=0) <= 10
            and guess_values(numbers, None, has_header=False) == "ratings"
        )

    def holds_dates(self, header: str) -> bool:
        return times.holds_dates(self._not_blank(header))

    def holds_iso_dates(self, header: str) -> bool:
        column = self._sample[header]
        is_iso = column.dtype != pl.String or column.str.contains(r"^\d{4}-\d\d-\d\d").all()
        return is_iso and not column.has_nulls() and self.holds_dates(header)

    def holds_stamps(self, header: str) -> bool:
        return times.holds_stamps(self._sample[header], since=1e8)

    def may_hold_times(self, header: str) -> bool:
        return (
            self.holds_dates(header)
            or len(self._numbers(header)) == len(self._not_blank(header)) > 0
        )

    def holds_few_words(self, header: str) -> bool:
        column = self._sample[header].drop_nulls()
        return column.dtype == pl.String and 1 < column.n_unique() <= min(_ENOUGH, len(column) / 2)

    def share_of_events(self, header: str, sure: int = 1) -> float:
        """Words such as search, show and watch may mean other things, so some must be beyond doubt."""
        column = self._sample[header]
        if column.dtype != pl.String or len(texts := column.drop_nulls().unique()) > _MOST_EVENTS:
            return 0.0
        if sum(map(is_surely_event, texts)) < sure:
            return 0.0
        return float(column.is_in(list(filter(is_event, texts))).sum()) / len(column)

    def counts_up(self, header: str) -> bool:
        numbers = cells.try_numbers(self._table.frame[header].head(SAMPLE)).to_numpy()
        return len(numbers) >= _ENOUGH and bool((np.diff(numbers) == 1).all())

    def unlike_ids(self, header: str, value: str | None, may_be_time: bool) -> str | None:
        """What a column holds, if that cannot be ids. `value` is the column that was taken for values."""
        column, numbers = self._sample[header], self._numbers(header)
        if self.holds_dates(header):
            return "times"
        if len(numbers) < len(column):
            return None
        if may_be_time and times.holds_stamps(column) and column.n_unique() > len(column) / 2:
            return "times"
        if (numbers != numbers.round()).any():
            return "fractions"
        low, high = (np.isin(numbers, stars).mean() for stars in ((1, 2), (4, 5)))
        is_stars = len(numbers) >= 2 * _ENOUGH and high > 1.5 * low > 0 and numbers.max() == 5
        has_other_stars = value is not None and self.holds_ratings(value)
        return "stars" if is_stars and self._sample.width > 2 and not has_other_stars else None
