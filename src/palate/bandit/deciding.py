"""From requests to choices: for one context, for several slots, and for a batch."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from palate.bandit.arms import Offer
from palate.bandit.choice import Choice, ChoiceInBatch, Inputs
from palate.bandit.state import BanditState, in_slot
from palate.compute import Array
from palate.contextual.batches import Contexts
from palate.contextual.contexts import Features
from palate.contextual.forecasts import ArmScores
from palate.data.ids import as_list, key
from palate.errors import InputError, whole
from palate.policies import Hopeful, Policy, Turn
from palate.policies.picks import pick, snapshot_of

_MOST_SLOTS = 1000
_REQUESTS_SEARCHED = 100  # of one user's, for a decision to repeat


def slot_ids(id: str | int, k: int) -> list[str]:
    return [f"{key(id)}-{slot + 1}" for slot in range(k)] if k > 1 else [key(id)]


@dataclass(eq=False)
class Decider:
    """It opens no decision, but for a batch's."""

    state: BanditState
    seed: int
    warmup: int
    numbered: int = 0  # decisions that were given no id

    def unused(self, id: Any) -> str:
        name = key(id, "the decision's id")
        if name in self.state.pending:
            raise InputError(f"decision {name!r} already exists; each needs an id of its own")
        return name

    def unused_each(self, ids: Any, size: int) -> list[str] | None:
        names = None if ids is None else list(map(self.unused, as_list(ids, "id")))
        if names is not None and not len(set(names)) == len(names) == size:
            raise InputError(f"{size} decisions need as many distinct ids")
        return names

    def unused_for_slots(self, id: Any, k: int) -> list[str] | None:
        if whole(k, "k") > _MOST_SLOTS:
            raise InputError(f"k must be at most {_MOST_SLOTS}")
        return self.unused_each(slot_ids(id, k) if isinstance(id, str | int) else id, k)

    def names(self, count: int) -> list[str]:
        pending = self.state.pending
        while True:
            names = list(map(str, range(self.numbered, self.numbered + count)))
            self.numbered += count
            if pending.rows.keys().isdisjoint(names) and pending.closed.keys().isdisjoint(names):
                return names

    def _turn(self, id: str | None) -> Turn:
        step = self.state.trials.made - self.state.pending.waiting
        if id is not None:
            return Turn(self.seed, id, step)
        while str(self.numbered) in self.state.pending:
            self.numbered += 1
        return Turn(self.seed, self.numbered, step)

    def propose(
        self,
        context: Features,
        offer: Offer,
        ids: list[str] | None,
        user: str | None,
        now: float,
        policy: Policy,
        k: int,
        warming: bool = True,
    ) -> list[Choice]:
        """A choice for each slot: the user's waiting ones, or else new ones."""
        k = min(k, len(offer.ids))
        rows = np.array([self.state.slots.row(context, in_slot(slot)) for slot in range(k)])
        if user and (earlier := self._waiting_for(user, offer, now, k)):
            return self._repeat(rows, offer, earlier)
        if k > 1:
            return self._rank(rows, offer, ids, policy)
        return [self.choose(rows[0], offer, ids[0] if ids else None, policy, warming)[0]]

    def choose(
        self, row: Array, offer: Offer, id: str | None, policy: Policy, warming: bool = True
    ) -> tuple[Choice, int]:
        """Returns the arm's place in the offer too."""
        state, among = self.state, offer
        # The default policy gives every untried arm its chance by itself.
        if type(policy) is not Hopeful and warming and not offer.features:
            among = offer._replace(rows=state.arms.warming(offer.rows, self.warmup))
        scores, turn = ArmScores(among.rows, state.forecasts(row[None], among)), self._turn(id)
        before, picks = snapshot_of(policy), pick(policy, scores, 1, turn)
        self.numbered += id is None
        place = picks.item(0)
        if offer.fresh or len(offer.ids) != len(state.arms.tries):
            place = int(offer.rows.searchsorted(place))
        return Choice(str(turn.key), offer.ids[place], (before, scores, picks, turn)), place

    def _rank(
        self, rows: Array, offer: Offer, ids: list[str] | None, policy: Policy
    ) -> list[Choice]:
        scores = ArmScores(offer.rows, self.state.forecasts(rows, offer))
        turn = self._turn(ids[0] if ids else None)
        inputs = snapshot_of(policy), scores, pick(policy, scores, len(rows), turn), turn
        return _choices(ids or self.names(len(inputs[2])), offer, inputs)

    def _waiting_for(self, user: str, offer: Offer, time: float, k: int) -> list[str] | None:
        """The user's latest k decisions of one request that all still wait, and are on offer."""
        pending = self.state.pending
        for ids in pending.users.get(user, [])[: -1 - _REQUESTS_SEARCHED : -1]:
            if len(ids) == k and all(
                pending.waits(id, time) and pending.arm_of(id) in offer.rows for id in ids
            ):
                return ids
        return None

    def _repeat(self, rows: Array, offer: Offer, ids: list[str]) -> list[Choice]:
        picks = np.array([self.state.pending.arm_of(id) for id in ids], np.int32)
        scores = ArmScores(offer.rows, self.state.forecasts(rows, offer))
        choices = _choices(ids, offer, (Hopeful(), scores, picks, Turn(self.seed, ids[0], 0)))
        for choice in choices:
            choice.is_repeat = True
        return choices

    def choose_for_users(
        self,
        contexts: Contexts,
        offer: Offer,
        ids: list[str] | None,
        users: list[str | None],
        policy: Policy,
        time: float,
        wait: float,
    ) -> list[Choice]:
        """A user whose decision waits gets it again, even if it was made earlier in this batch."""
        pending, firsts = self.state.pending, dict[Any, int]()
        for at, user in enumerate(users):
            if not (user and user in pending.users and self._waiting_for(user, offer, time, 1)):
                firsts.setdefault(user or at, at)
        new, found = list(firsts.values()), dict[int, Choice]()
        if new:
            some = contexts.take(np.array(new)), offer, ids and [ids[at] for at in new]
            found.update(zip(new, self.choose_each(*some, policy, time, wait), strict=True))
        for at, choice in found.items():
            if user := users[at]:
                pending.assign(user, [choice.id])
        again = [at for at in range(len(users)) if at not in found]
        for at, row in zip(
            again, self.state.slots.rows(contexts.take(np.array(again, int))), strict=True
        ):
            earlier = self._waiting_for(user := str(users[at]), offer, time, 1)
            (found[at],) = self._repeat(row[None], offer, earlier or pending.latest(user))
            self.rename([found[at]], ids and [ids[at]])
        return [found[at] for at in range(len(users))]

    def rename(self, repeats: list[Choice], ids: list[str] | None) -> None:
        """The caller's own ids come to name the same decisions."""
        for choice, id in zip(repeats, ids or (), strict=False):
            self.state.pending.rows[id], choice.id = self.state.pending.rows[choice.id], id

    def choose_each(
        self,
        contexts: Contexts,
        offer: Offer,
        ids: list[str] | None,
        policy: Policy,
        time: float,
        wait: float,
    ) -> list[Choice]:
        state = self.state
        state.admit_batch(contexts, offer.features)
        rows, features = state.slots.rows(contexts), state.rows_of(offer)
        if type(policy) is Hopeful:
            choices, places = self._at_once(rows, offer, ids, policy)
            state.arms.count(offer.rows[places])
            rows = rows if features is None else rows + features[places]
            state.pending.open_each(
                [one.id for one in choices], time, wait, offer.rows[places], rows
            )
        else:
            choices = []
            for row, id in zip(rows, ids or itertools.repeat(None), strict=False):
                choice, place = self.choose(row, offer, id, policy)
                state.arms.tries[arm := offer.rows.item(place)] += 1
                state.pending.open(
                    choice.id, time, wait, arm, row if features is None else row + features[place]
                )
                choices.append(choice)
        state.advance(time)
        return choices

    def _at_once(
        self, rows: Array, offer: Offer, ids: list[str] | None, policy: Hopeful
    ) -> tuple[list[Choice], Array]:
        forecasts, seed, step = self.state.forecasts(rows, offer), self.seed, self._turn("").step
        names = ids or self.names(len(rows))
        numbers = (
            np.array([Turn(seed, id, step).number for id in ids])
            if ids
            else np.arange(self.numbered - len(rows), self.numbered)
        )
        places = policy.places(
            ArmScores(offer.rows, forecasts), forecasts.tables, Turn(seed, 0, step), numbers
        )

        def inputs_at(at: int) -> Inputs:
            turn, picks = Turn(seed, numbers.item(at), step), offer.rows[places[at : at + 1]]
            return policy, ArmScores(offer.rows, forecasts, at), picks, turn

        arms = map(offer.ids.__getitem__, places.tolist())
        made = map(ChoiceInBatch, names, arms, itertools.count(), itertools.repeat(inputs_at))
        return list(made), places


def _choices(ids: list[str], offer: Offer, inputs: Inputs) -> list[Choice]:
    places = offer.rows.searchsorted(inputs[2]).tolist()
    choices = [Choice(id, offer.ids[place], inputs) for id, place in zip(ids, places, strict=False)]
    for slot, choice in enumerate(choices):
        choice.slot = slot
    return choices
