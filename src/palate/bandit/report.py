"""`Bandit.report`: an experiment's findings, in words for a product manager."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from palate.bandit.findings import SURE, ArmResult, Findings, find
from palate.bandit.state import BanditState, Settings
from palate.compute import Array
from palate.contextual.ensemble import Ensemble
from palate.contextual.hierarchy.form import Form
from palate.contextual.hierarchy.hurdle import Hurdle
from palate.data.ids import Id, as_list
from palate.errors import InputError
from palate.reports.report import Recommendation, Report
from palate.reports.results import Cell, Figure, Plot, Section, show

_SHOWN = 30  # arms on the page


@dataclass(repr=False)
class BanditReport(Findings, Report):
    def __repr__(self) -> str:
        arms = (
            f"  {arm}: " + ", ".join(f"{name} {cell}" for name, cell in row.items() if cell)
            for arm, row in self["arms"].rows.items()
        )
        later = (section.verdict for section in self.sections[1:])
        return "\n".join([str(self.recommendation), self.about, *arms, *later])


def report_on(state: BanditState, settings: Settings, arms: Any = None) -> BanditReport:
    """It changes the state, so give it a copy."""
    among = None if arms is None else _marked(state, as_list(arms, "arms"))
    state.agent.settle()
    if isinstance(state.agent, Ensemble):
        hurdle = state.agent.hurdle
        if hurdle.learned:
            hurdle.pace = 0.0
            hurdle.tune()
    else:
        hurdle = Hurdle(
            state.trials, state.slots, settings.forgetting, settings.default_reward or 0.0
        )
        hurdle.learn(state.trials.counted())
    found = find(state, hurdle, among, np.random.default_rng(settings.seed))
    standing = {str(state.arms.ids.ids[arm]) for arm in state.arms.standing}
    are_clicks = hurdle.form[:5] == Form()[:5]
    amount = (
        (lambda rate: f"{100 * rate:.3g}%")
        if are_clicks
        else lambda rate: show(float(f"{rate:.3g}"))
    )
    about = (
        f"{found.decisions:,} decisions"
        + f", of which {found.waiting:,} may still get a reward" * bool(found.waiting)
    )
    about += "." if found.reward is None else f". They earned {amount(found.reward)} on average."
    if any(part.changes for part in hurdle.parts):
        about += " Rewards shifted along the way, so the rates are those since then."
    if among is None and any(str(one.arm) not in standing for one in found.arms):
        about += " Some arms came with requests. If those are separate experiments, report on the arms of each."
    sections = [_arms(found, amount, are_clicks), _segments(found, amount), _lift(found, amount)]
    return BanditReport(
        "Which arm is best",
        about,
        sections[: 3 if found.gain else 1],
        recommendation=_recommendation(found),
        **vars(found),
    )


def _marked(state: BanditState, arms: list[Id]) -> Array:
    rows = state.arms.ids.find(arms, "arms")
    if not arms or rows.min() < 0:
        fault = f"{arms[rows.argmin()]!r} has never been on offer" if arms else "name at least one"
        raise InputError(f"arms: {fault}")
    return np.isin(np.arange(len(state.arms.tries)), rows)


def _percent(chance: float) -> str:
    return "over 99%" if chance > 0.995 else "under 1%" if chance < 0.005 else f"{chance:.0%}"


def _recommendation(found: Findings) -> Recommendation:
    wait = "Keep the experiment running"
    if not found.gain:
        return Recommendation(wait, False, "No outcome is known yet.")
    leader = max(found.arms, key=lambda arm: arm.chance_best or 0)
    if sum(arm.chance_best is not None for arm in found.arms) < 2:
        return Recommendation("Add an arm", False, f"{leader.arm} is the only arm on offer.")
    chance = _percent(leader.chance_best or 0)
    reason = f"{leader.arm} is the winner. Its chance of being best is {chance}."
    if found.winner is None:
        reason = (
            f"There is no winner yet. {leader.arm} leads, and its chance of being best is {chance}."
        )
        reason += f" A winner needs {SURE:.0%}, which an even split would reach sooner."
    if found.segments:
        reason += " But some visitors clearly prefer another arm."
        return Recommendation("Let the bandit choose for each visitor", True, reason)
    is_clear = found.winner is not None
    return Recommendation(f"Show {leader.arm}" if is_clear else wait, is_clear, reason)


def _arms(found: Findings, amount: Callable[[float], str], are_clicks: bool) -> Section:
    def row(arm: ArmResult) -> dict[str, Cell]:
        traffic: dict[str, Cell] = {"traffic": f"{arm.decisions:,} ({_percent(arm.share)})"}
        if not found.gain:
            return traffic
        return traffic | {
            "rate": amount(arm.rate),
            "95% interval": f"{amount(arm.low)} to {amount(arm.high)}",
            "chance of being best": "unknown, as it is no longer shown"
            if arm.chance_best is None
            else _percent(arm.chance_best),
            "clicks" if are_clicks else "earned": f"{arm.earned:,.0f}"
            if are_clicks
            else amount(arm.earned),
            "plain average": None if arm.reward is None else amount(arm.reward),
        }

    method = (
        "The rate is what a decision would earn if every visitor got that arm. The plain average is "
        "what it did earn, from the visitors that the bandit chose for it, "
        "leaving out some of the decisions that may still get a reward."
    )
    method += f" These are the first {_SHOWN} of {len(found.arms):,} arms." * (
        len(found.arms) > _SHOWN
    )
    arms, scale = found.arms[:_SHOWN], 100 if are_clicks else 1
    section = Section("arms", "Arms", method, {str(arm.arm): row(arm) for arm in arms})
    if found.gain:
        rates = {
            str(one.arm): Figure(*(scale * x for x in (one.rate, one.low, one.high)))
            for one in arms
        }
        unit = "rate, %" if are_clicks else "reward a decision"
        section.plots = [Plot.of_figures("Rates, with 95% intervals", unit, rates)]
    return section


def _segments(found: Findings, amount: Callable[[float], str]) -> Section:
    rows: dict[str, dict[str, Cell]] = {
        one.segment: {
            "visitors": _percent(one.share),
            "winner": str(one.winner),
            "its rate": amount(one.rate),
            "the overall leader's": amount(one.leaders_rate),
            "chance of being best": _percent(one.chance_best),
        }
        for one in found.segments
    }
    sentences = [f"Where {one.segment}, {one.winner} wins." for one in found.segments[:5]]
    method = "Each common value in the context was tried, and each number's two halves. Segments may overlap."
    verdict = " ".join(sentences) or "No segment clearly prefers another arm."
    return Section("segments", "Where the winner differs", method, rows, verdict)


def _lift(found: Findings, amount: Callable[[float], str]) -> Section:
    verdict, figure = "", found.lift or found.gain
    if figure:
        shown = (lambda lift: f"{lift:+.1%}") if found.lift else amount
        verdict = f"The lift over random choice is {shown(figure.mean)}"
        verdict += f" (95% interval {shown(figure.low)} to {shown(figure.high)})."
        verdict += " That could be chance." * (figure.low <= 0 <= figure.high)
    method = "What the recent decisions were expected to earn, beside an even split among the arms on offer."
    return Section("lift", "What choosing has gained", method, {}, verdict)
