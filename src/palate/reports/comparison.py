"""Who won, from samples that are paired: the same users, or the same shuffles, under each method."""

from collections.abc import Collection, Mapping

from palate.compute import Array
from palate.reports.results import Figure, Lead, Plot, Section, Series

_PLOTTED = 8  # differences. Those further behind would squeeze the close ones.


def judge(
    section: Section,
    samples: Mapping[str, Array],
    measure: str,
    higher_is_better: bool = True,
    baselines: Collection[str] = (),
) -> Section:
    """Rank the section's rows, and give it a verdict, the paired differences and a lead.

    The lead is over the best of the `baselines`, or else over the runner-up.
    """
    sign = 1 if higher_is_better else -1
    best, *others = ranked = sorted(samples, key=lambda name: -sign * samples[name].mean())
    if not others:
        return section

    def advantage(ours: str, theirs: str) -> Figure:
        """Bonferroni's correction makes all of a section's intervals hold together."""
        return Figure.of(sign * (samples[ours] - samples[theirs]), 1 - 0.05 / len(others))

    gaps = {name: advantage(best, name) for name in others}
    section.verdict = _verdict(best, gaps, measure)
    rows = {name: section.rows[name] for name in ranked}
    section.rows = {
        name: {measure: row[measure], "behind the leader": gaps.get(name)} | row
        for name, row in rows.items()
    }
    own = [name for name in samples if name not in baselines]
    ours, rival = best, others[0]
    if own and len(own) < len(samples):
        # The first is the default, and another policy must clearly beat it.
        ours, rival = min(own, key=ranked.index), next(x for x in ranked if x in baselines)
        ours = ours if advantage(ours, own[0]).low > 0 else own[0]
    level, size = float(samples[rival].mean()), len(samples[rival])
    section.lead = Lead(ours, rival, measure, advantage(ours, rival), level, size)
    shown = {name: gaps[name] for name in others if name in (*others[:_PLOTTED], ours, rival)}
    title = f"How far each is behind {best}"
    section.plots.insert(0, Plot.of_figures(title, f"paired difference in {measure}", shown, [0]))
    return section


def _verdict(best: str, gaps: Mapping[str, Figure], measure: str) -> str:
    tied = [name for name, gap in gaps.items() if not gap.low > 0]
    beaten = [name for name in gaps if name not in tied]
    if not tied:
        return f"{best} won on {measure}, clearly ahead of {beaten[0]}{' and all others' * (len(gaps) > 1)}."
    comma = "; " if "," in "".join([best, *gaps]) else ", "
    leaders = f"{comma.join([best, *tied[:-1]])} and {tied[-1]}"
    rest = f" {best} is clearly ahead of {comma.join(beaten)}." if beaten else ""
    return f"None clearly won on {measure}: {leaders} are within noise of each other.{rest}"


def leading(curves: list[Series], higher_is_better: bool = True, most: int = 2) -> list[Series]:
    """Best first, by where they end: the first, and the `most` best of the methods and of the baselines."""
    ranked = sorted(curves, key=lambda curve: curve.y[-1], reverse=higher_is_better)
    kept = [[one for one in ranked if one.dashed == dashed][:most] for dashed in (False, True)]
    return [one for one in ranked if one in (curves[0], *kept[0], *kept[1])]
