"""A served bandit's decisions and rewards, each durable before it is answered."""

import asyncio
import dataclasses
import json
import time
from typing import Any

from starlette.responses import Response

from palate.bandit.arms import Offer
from palate.bandit.choice import Choice
from palate.bandit.deciding import slot_ids
from palate.data.ids import key
from palate.errors import InputError
from palate.policies import Hopeful, Mixed, Policy
from palate.service import schemas
from palate.service.context import Service, receipt, row, stored_key, to_json
from palate.store.schema import DecisionRow, EventRow

Reply = dict[str, Any]


def _shown(id: str, arm: Any, mean: float, std: float, chance: float, estimated: Any) -> Reply:
    numbers = {"mean": mean, "std": std, "propensity": chance}
    return {"decision": id, "arm": arm, **numbers, "estimated": bool(estimated)}


def _replies(choices: list[Choice]) -> list[Reply]:
    return [_shown(c.id, c.arm, c.mean, c.std, c.propensity, c.estimated) for c in choices]


def _described(offer: Offer) -> dict[str, Any]:
    """Each arm's features, as JSON can hold them."""
    return {
        str(arm): {name: value if value == value else None for name, value in own.items()}
        for arm, own in zip(offer.ids, offer.features or (), strict=False)
    }


@dataclasses.dataclass
class Decisions:
    service: Service

    def _policy(self, n_arms: int) -> Policy:
        """The random share is spread over all arms, so that each can be estimated from the log."""
        policy, share = self.service.policy, self.service.settings.random_share
        if isinstance(policy, Mixed) or (share and type(policy) is Hopeful):
            return Mixed(self.service.journal.replica.policy, share, n_arms)
        return policy

    async def make(
        self, context: Any, arms: Any, id: str | None, user: Any, k: int = 1
    ) -> list[Reply]:
        journal = self.service.journal
        user = None if user is None else stored_key(user, "user")
        bandit = await journal.current()
        before = user and bandit.decisions.latest(user)[:1]
        try:
            return await self._decide(context, arms, id, user, k)
        except InputError:
            if id and (again := await self._made_before(context, key(id), user, k)):
                return again
            if not user or journal.model.decisions.latest(user)[:1] == before:
                raise
        # Another request for the same user got there first.
        return await self._decide(context, arms, id, user, k)

    async def _decide(
        self, context: Any, arms: Any, id: str | None, user: str | None, k: int
    ) -> list[Reply]:
        journal, now = self.service.journal, time.time()
        bandit = journal.model
        offer, after = bandit.on_offer(arms), bandit.decisions.latest(user) if user else []
        name, policy = id or journal.decision_id(now), self._policy(len(offer.ids))
        choices = bandit.propose(context, arms, name, policy, k=k, user=user)
        if choices[0].is_repeat:
            if id:
                ids = dict(zip(slot_ids(id, k), (one.id for one in choices), strict=False))
                await self.service.record(row("alias", user, decision=choices[0].id, said=ids))
                for choice, alias in zip(choices, ids, strict=True):
                    choice.id = alias
            return _replies(choices)
        described = _described(offer)
        first, *lower = ((one.id, one.arm, described.get(str(one.arm))) for one in choices)
        said = {
            "context": context,
            "features": first[2],
            "wait": bandit.wait,
            "among": len(offer.ids),
        }
        said |= ({"lower": lower} if lower else {}) | ({"after": after[:1]} if user else {})
        # Named after its decision, so that retries in flight together are stored once.
        event = row(
            "choose", user, first[1], decision=first[0], event_id=id and f"choose {first[0]}"
        )
        event = event._replace(time=now, detail=to_json({"item": first[1], "value": said}))
        request = {"context": context, "arms": described or offer.ids}
        logged = [
            self.service.describe(one.id, now, user, one, [one.arm], [one.propensity], request)
            for one in choices
        ]
        await self._commit(event, logged)
        for one in logged:
            self.service.statistics.decided([one], 1)
        return _replies(choices)

    async def _commit(self, event: EventRow, logged: list[DecisionRow]) -> None:
        journal = self.service.journal
        try:
            is_new = await journal.commit([event], decisions=logged) == [True]
        except InputError:
            if not journal.model.decisions.about(logged[0].id):
                await journal.ask(journal.store.drop_decisions, [one.id for one in logged])
            raise
        if not is_new:
            raise InputError(
                f"decision {event.decision!r} already exists; each needs an id of its own"
            )

    async def _made_before(self, context: Any, id: str, user: str | None, k: int) -> list[Reply]:
        """A client that lost the reply must learn which arm it is to be charged for."""
        journal, found = self.service.journal, []
        for name in slot_ids(id, k):
            made = await journal.ask(
                journal.store.decision, journal.model.decisions.first_name(name)
            )
            asked = json.loads(made.context) if made else {}
            if not made or made.user != user or (made.id == name and asked["context"] != context):
                break
            (arm,), (chance,) = made.shown, json.loads(made.propensities)
            guesses = journal.model.predict(context, arms=asked["arms"])
            mean, std = next(guess for own, guess in guesses.items() if str(own) == str(arm))
            chance = chance if made.id == name else 1.0
            found.append(_shown(name, arm, mean, std, chance, made.estimated))
        return found

    async def make_each(self, body: schemas.Choose, contexts: list[Any]) -> list[Reply]:
        size = len(contexts)
        ids: list[Any] = body.ids or [None] * size
        users: list[Any] = body.users or [None] * size
        if not len(ids) == len(users) == size or (body.ids and len(set(ids)) < size):
            raise InputError(f"{size} contexts need as many users, and as many distinct ids")
        bandit = await self.service.journal.current()
        # So that a bad row is refused before any decision is made.
        bandit.predict([{} if own is None else own for own in contexts], arms=body.arms)
        for context, id, user in zip(contexts, ids, users, strict=True):
            name = None if user is None else stored_key(user, "user")
            if (
                id
                and bandit.decisions.about(key(id))
                and not await self._made_before(context, key(id), name, 1)
            ):
                raise InputError(f"decision {id!r} already exists; each needs an id of its own")
        each = map(self.make, contexts, [body.arms] * size, ids, users, strict=True)
        return [choices[0] for choices in await asyncio.gather(*each)]

    async def reward(self, rewards: list[schemas.OneReward]) -> Response:
        service, events, firsts = self.service, list[EventRow](), dict[str, tuple[bool, float]]()
        bandit = await service.journal.current()
        for one in rewards:
            id, value = key(one.decision, "decision"), float(one.reward)
            since, user = bandit.decisions.about(id) or (None, None)
            said = one.add, 0.0 if one.add else value
            if firsts.setdefault(bandit.decisions.first_name(id) if user else id, said) != said:
                raise InputError(f"decision {id!r} has two rewards; to add them, give each add")
            if one.add:
                event = row("add_reward", user, value=value, decision=id, event_id=one.event_id)
                if one.event_id is not None and await service.journal.ask(
                    service.journal.store.has, event
                ):
                    continue
            else:
                # Named after its decision, so that retries in flight together are stored once.
                event = row(
                    "reward", user, value=value, decision=id, event_id=f"reward {id} {since}"
                )
            if bandit.decisions.is_news(id, value, one.add):
                events.append(event)
        stored = await service.journal.commit(events) if events else []
        for event, is_new in zip(events, stored, strict=True):
            if not is_new and event.kind == "reward":
                service.check(event)  # the one that got there first may have differed
            service.statistics.count(feedback=is_new)
        return receipt(stored + [False] * (len(rewards) - len(stored)))
