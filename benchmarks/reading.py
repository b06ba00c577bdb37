"""Reading

`palate.read` beside Polars's own reader with its parsing of dates, on the 3 million rows of the large shop in
[the next section](#every-method-command-and-route). Each time is the best of three. Palate also numbers the ids,
checks the values and merges repeated pairs, which weighs most where Polars has least to parse.
"""

import tempfile
import timeit
from pathlib import Path

import polars as pl

import palate
from benchmarks.common import Row
from benchmarks.interfaces import SHOPS, shop

PACKAGES = ("polars",)
MOST = 3


def run():
    with tempfile.TemporaryDirectory() as scratch:
        shop(folder := Path(scratch), *SHOPS["large"])
        frame = pl.read_csv(folder / "log.csv", try_parse_dates=True)
        frame.write_csv(folder / "quoted.csv", quote_style="always")
        frame.write_ndjson(folder / "log.jsonl")
        frame.with_columns(
            pl.col("customer_id", "sku").str.slice(1).cast(int).abs(),
            pl.col("timestamp").dt.epoch("s"),
        ).write_csv(folder / "integers.csv")
        for measure, name in {
            "CSV with text ids and dates": "log.csv",
            "… with every cell quoted": "quoted.csv",
            "CSV of integers alone": "integers.csv",
            "JSON Lines, whose dates Polars leaves as text": "log.jsonl",
        }.items():
            ours, theirs = (
                min(timeit.repeat(lambda: reader(folder / name), number=1, repeat=3))
                for reader in (palate.read, by_polars)
            )
            figures = f"{ours / theirs:.1f}×: {ours:.2f} s against {theirs:.2f} s"
            yield Row(measure, f"at most {MOST}× Polars", figures, ours <= MOST * theirs)


def by_polars(path):
    return (
        pl.read_csv(path, try_parse_dates=True) if path.suffix == ".csv" else pl.read_ndjson(path)
    )
