"""`palate estimate`'s report: the candidates in order, and whether to switch to the best."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from palate.compute import Array
from palate.evaluate.off_policy import Weighed, weigh
from palate.reports.report import Recommendation, Report
from palate.reports.results import Cell, Figure, Plot, Section, show

type Found = dict[str, dict[str, Weighed]]  # by candidate and method
_LOGGED = "logging policy"


def report_on(
    source: str,
    rewards: Array,
    found: Found,
    unit: str,
    caveats: Mapping[str, str],
    counts: Array | None = None,
) -> Report:
    """`caveats` must be read with some candidates' estimates."""
    method = next(iter(next(iter(found.values()))))
    logged = weigh(rewards, np.ones_like(rewards), "snips", counts=counts)
    firsts = {name: own[method] for name, own in found.items()}
    figures = {name: figure for name, own in firsts.items() if (figure := own.figure)}
    level = logged.figure
    problem = logged.worth.problem if np.ptp(rewards) else f"every reward is {rewards.max():g}"
    ranked = [] if problem else sorted(figures, key=lambda name: -figures[name].mean)
    gains = {name: firsts[name].less(logged, 1 - 0.05 / len(ranked)) for name in ranked}

    def cell(weighed: Weighed) -> Cell:
        return weighed.figure or "cannot say"

    section = Section(
        "estimates", unit.capitalize(), f"Best first, by the first estimate: {method}."
    )
    section.rows[_LOGGED] = {method: level or Figure.of(rewards.reshape(len(rewards), -1).sum(1))}
    for name in dict.fromkeys([*ranked, *found]):
        first = firsts[name].worth
        section.rows[name] = {
            method: cell(firsts[name]),
            "gain": gains.get(name),
            **{other: cell(weighed) for other, weighed in found[name].items()},
            "effective rows": float(round(first.effective_sample_size)),
            "largest weight": first.largest_weight,
            "not covered": f"{first.uncovered:.0%}",
        }
    sentences = [
        f"{place}. {name} is {_beside(gains[name])} the {_LOGGED}."
        for place, name in enumerate(ranked, 1)
    ]
    sentences += [
        f"The log cannot judge {name}: {problem or own.worth.problem}."
        for name, own in firsts.items()
        if name not in ranked
    ]
    section.verdict = "\n".join([*sentences, *dict.fromkeys(caveats.values())])
    if level and ranked:
        estimates = {_LOGGED: level} | {name: figures[name] for name in ranked}
        section.plots = [
            Plot.of_figures(f"Gain over the {_LOGGED}", f"paired difference in {unit}", gains, [0]),
            Plot.of_figures("Estimates", unit, estimates, [level.mean]),
        ]
    return Report(
        f"What other policies would earn on {Path(source).name}",
        f"Logged decisions: {len(rewards):,}. Intervals are 95%, and those of the gains hold together.",
        [section],
        recommendation=_recommendation(firsts, gains, unit, caveats),
    )


def _beside(gain: Figure) -> str:
    if gain.low <= 0 <= gain.high:
        return "not clearly different from"
    return "clearly better than" if gain.low > 0 else "clearly worse than"


def _recommendation(
    firsts: Mapping[str, Weighed],
    gains: Mapping[str, Figure],
    unit: str,
    caveats: Mapping[str, str],
) -> Recommendation:
    """`gains` are best first."""
    keep = f"Keep the {_LOGGED}"
    if not gains:
        return Recommendation(keep, False, "The log cannot judge any of these candidates.")
    better = [name for name, gain in gains.items() if gain.low > 0]
    best = (better or list(gains))[0]
    reason = f"is {_beside(gains[best])} the {_LOGGED}: its gain in {unit} is {show(gains[best])}."
    caveat = f" {caveats[best]}" if best in caveats else ""
    if not better:
        is_clear = all(gain.high < 0 for gain in gains.values())
        return Recommendation(keep, is_clear, f"The best candidate ({best}) {reason}{caveat}")
    if rival := next((name for name in gains if name != best), None):
        gap = firsts[best].less(firsts[rival], 1 - 0.05 / (len(gains) - 1))
        reason += (
            f" It is {_beside(gap)} the next candidate ({rival}): the difference is {show(gap)}."
        )
    return Recommendation(f"Switch to {best}", True, f"It {reason}{caveat}")
