"""Run the named suites, or all, and rewrite their sections of docs/benchmarks.md."""

import importlib
import logging
import re
import sys
from pathlib import Path

from benchmarks.common import DATA, machine

SUITES = (
    "shops",
    "surfaces",
    "recommender",
    "cold_start",
    "experiments",
    "bandit",
    "deep_bandits",
    "catalogue",
    "large_catalogues",
    "service",
    "many_users",
    "kills",
    "dashboard",
    "scaling_out",
    "off_policy",
    "reading",
    "interfaces",
    "ablation",
)
PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def section(name):
    suite = importlib.import_module(f"benchmarks.{name}")
    title, _, method = suite.__doc__.strip().partition("\n\n")
    lines = [
        f"## {title}",
        "",
        method,
        "",
        "| Measure | Target | Measured | |",
        "|---|---|---|---|",
    ]
    for row in suite.run():
        status = {True: "met", False: "**missed**", None: ""}[
            None if row.met is None else bool(row.met)
        ]
        lines.append(f"| {row.measure} | {row.target} | {row.measured} | {status} |")
        print(lines[-1], flush=True)
    return "\n".join([*lines, "", f"`make bench ONLY={name}` on {machine(suite.PACKAGES)}.", ""])


def main():
    if not DATA.is_dir():
        sys.exit(
            f"The benchmarks need the public data sets in {DATA}; set PALATE_DATA to their folder."
        )
    logging.getLogger("palate").setLevel(logging.ERROR)
    for name in sys.argv[1:] or SUITES:
        text = section(name)
        head, *old = re.split(r"(?m)^(?=## )", PAGE.read_text())
        parts = {re.search(r"ONLY=(\w+)", part)[1]: part.strip() + "\n" for part in old} | {
            name: text
        }
        PAGE.write_text(head + "\n".join(parts[suite] for suite in SUITES if suite in parts))


if __name__ == "__main__":
    main()
