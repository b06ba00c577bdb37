"""A bandit's routes."""

import json
import time
from typing import Any

from fastapi import FastAPI
from starlette.responses import Response

from palate.bandit.bandit import Bandit
from palate.data.ids import key
from palate.errors import InputError
from palate.service import schemas
from palate.service.context import Service, receipt, row, to_json
from palate.service.schemas import Receipt, reply
from palate.store.schema import DecisionRow


def _reply(made: DecisionRow, mean: float, std: float) -> Response:
    (arm,), (chance,) = json.loads(made.items), json.loads(made.propensities)
    found = {"arm": arm, "mean": mean, "std": std, "propensity": chance}
    return reply({"decision": made.id, **found, "estimated": bool(made.estimated)})


def describe(bandit: Bandit) -> dict[str, Any]:
    counts = {"waiting": bandit.waiting, "lapsed": bandit.lapsed}
    return {"kind": "bandit", "arms": bandit.arms[:1000], **counts}


def add_routes(app: FastAPI, service: Service) -> None:
    journal, admin = service.journal, service.admin

    async def decide(body: schemas.Choose) -> Response:
        bandit, now = await journal.current(), time.time()
        id, offer = body.id or journal.decision_id(now), bandit.on_offer(body.arms)
        described = dict(zip(map(str, offer.ids), offer.features or (), strict=False))
        request = {"context": body.context, "arms": described or offer.ids}
        if offer.fresh:
            # Through the store, so that every replica and every restart numbers arms alike.
            await service.record(row("meet", said={**request, "arms": body.arms}))
            now = time.time()
        choice = journal.model.propose(body.context, body.arms, id, service.policy)
        features = described.get(str(choice.arm))
        said = {"context": body.context, "features": features, "wait": bandit.wait}
        # Named after its decision, so that retries in flight together are stored once.
        name = body.id and f"choose {choice.id}"
        event = row("choose", item=choice.arm, decision=choice.id, event_id=name)._replace(
            time=now, detail=to_json({"item": choice.arm, "value": said})
        )
        shown = [choice.arm], [choice.propensity]
        logged = service.describe(choice.id, now, None, choice, *shown, request)
        if await journal.commit([event], decisions=[logged]) == [False]:
            raise InputError(f"decision {id!r} already exists; each needs an id of its own")
        return _reply(logged, choice.mean, choice.std)

    @app.post("/v1/choose", response_model=schemas.Choice)
    async def choose(body: schemas.Choose) -> Response:
        """An arm for a context. The reply comes once the decision is durable."""
        try:
            return await decide(body)
        except InputError:
            made = await journal.ask(journal.store.decision, key(body.id)) if body.id else None
            if not made or json.loads(made.context)["context"] != body.context:
                raise
        # A client that lost the reply must learn which arm it is to be charged for.
        guesses = journal.model.predict(body.context, arms=json.loads(made.context)["arms"])
        arm = str(json.loads(made.items)[0])
        return _reply(made, *next(guess for id, guess in guesses.items() if str(id) == arm))

    @app.post("/v1/reward", response_model=Receipt)
    async def reward(body: schemas.Reward) -> Response:
        """A decision's reward, which counts once. One that comes after the wait gets 410."""
        bandit = await journal.current()
        event = row("reward", value=float(body.reward), decision=key(body.decision, "decision"))
        service.check(event)
        # Named after its decision, so that retries in flight together are stored once.
        since = bandit.waiting_since(body.decision)
        named = event._replace(event_id=f"reward {event.decision} {since}")
        stored = [False] if since is None else await journal.commit([named])
        if not stored[0]:
            service.check(event)  # the one that got there first may have differed
        service.statistics.count(feedback=stored[0], reward=stored[0] * body.reward)
        return receipt(stored)

    @app.post("/v1/arms", response_model=Receipt, **admin)
    async def add_arm(body: schemas.Arm) -> Response:
        """Put an arm on offer."""
        detail = to_json({"item": body.arm, "value": body.features})
        return await service.record(row("add_arm", item=body.arm)._replace(detail=detail))

    @app.delete("/v1/arms/{arm:id}", response_model=Receipt, **admin)
    async def remove_arm(arm: str) -> Response:
        """Stop offering an arm."""
        return await service.record(row("remove_arm", item=arm))
