"""A bandit's events. Each is checked, and gives back the change that it makes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from palate.contextual.contexts import LARGEST, checked
from palate.data.ids import key, plain
from palate.errors import InputError, choose, finite
from palate.events import Event

if TYPE_CHECKING:
    from palate.bandit.bandit import Bandit

type Change = Callable[[], object]


def prepare(bandit: Bandit, event: Event) -> Change:
    return choose(_KINDS, event.kind, "kind of event")(bandit, event)


def checked_reward(reward: Any, what: str = "the reward") -> float:
    if abs(value := finite(reward, what)) >= LARGEST:
        raise InputError(f"{what} must be below {LARGEST:g}")
    return value


def _reward(bandit: Bandit, event: Event) -> Change:
    reward, id = checked_reward(event.value), key(event.decision, "the decision")
    pending, adding = bandit._state.pending, event.kind == "add_reward"
    is_due = pending.is_due(id, reward, event.time, bandit._decider.numbered, adding)
    return lambda: is_due and pending.reward(id, reward, event.time)


def _toggle_arm(bandit: Bandit, event: Event) -> Change:
    state, arm, adding = bandit._state, plain(event.item), event.kind == "add_arm"
    if adding == (state.arms.ids.rows.get(str(arm)) in state.arms.standing):
        raise InputError(f"arm {arm!r} is {'already' if adding else 'not'} on offer")
    offer, offered = state.arms.offer({arm: event.value}), len(state.arms.standing) + 1
    if adding:
        state.check_size(state.slots.width, offered, bool(offer.features))

    def change() -> None:
        state.meet(offer)
        state.arms.toggle(offer)
        state.agent.offered(len(state.arms.standing))

    return change


def _meet(bandit: Bandit, event: Event) -> Change:
    """Stores of release 0.1 have these."""
    state = bandit._state
    offer = state.arms.offer(event.value["arms"])
    state.check(checked(event.value.get("context")), offer)
    return lambda: state.meet(offer)


def _choose(bandit: Bandit, event: Event) -> Change:
    state, said, context = bandit._state, event.value, checked(event.value["context"])
    if event.time <= bandit._fitted_until:
        raise InputError(
            f"decision {event.decision!r} was in the store that this bandit was fitted on"
        )
    made = [(event.decision, event.item, said.get("features")), *said.get("lower", ())]
    offer = state.arms.offer({plain(arm): features for _, arm, features in made})
    state.check(context, offer)
    ids = [bandit._decider.unused(id) for id, _, _ in made]
    if event.user is not None:
        latest = state.pending.latest(event.user)[:1]
        if latest != said["after"] and any(state.pending.waits(id, event.time) for id in latest):
            raise InputError(f"user {event.user!r} got decision {latest[0]!r} meanwhile")

    def reopen() -> None:
        state.meet(offer)
        places = {str(arm): place for place, arm in enumerate(offer.ids)}
        for slot, (id, (_, arm, _)) in enumerate(zip(ids, made, strict=True)):
            # A decision keeps the wait that it was made with, whatever model replays it.
            wait = said.get("wait", bandit.wait)
            state.open(id, event.time, wait, context, offer, places[key(arm)], slot)
        state.agent.offered(said.get("among", 1))
        if event.user is not None:
            state.pending.assign(event.user, ids)

    return reopen


def _alias(bandit: Bandit, event: Event) -> Change:
    """More ids for a user's decisions."""
    pending = bandit._state.pending
    if not all(old in pending.rows for old in event.value.values()):
        raise InputError(f"decision {event.decision!r} is unknown, or too old to be remembered")
    rows = {bandit._decider.unused(new): pending.rows[old] for new, old in event.value.items()}
    return lambda: pending.rows.update(rows)


def _forget(bandit: Bandit, event: Event) -> Change:
    user = key(event.user, "user")
    return lambda: bandit._state.erase(user)


def _resume(bandit: Bandit, event: Event) -> Change:
    """After a service was down for `value` seconds, which count towards no wait."""

    def change() -> None:
        bandit._state.pending.downtime += event.value

    return change


_KINDS = {
    "reward": _reward,
    "add_reward": _reward,
    "choose": _choose,
    "alias": _alias,
    "meet": _meet,
    "add_arm": _toggle_arm,
    "remove_arm": _toggle_arm,
    "forget": _forget,
    "resume": _resume,
}
