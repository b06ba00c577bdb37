"""A bandit's routes."""

import asyncio
import json
import time

from fastapi import FastAPI
from starlette.responses import Response

from palate.data.ids import key
from palate.service import shapes
from palate.service.context import Service, receipt, row, to_json
from palate.service.shapes import Receipt, reply


def add_routes(app: FastAPI, service: Service) -> None:
    journal, admin = service.journal, service.admin

    @app.post("/v1/choose", response_model=shapes.Choice)
    async def choose(body: shapes.Choose) -> Response:
        """An arm for a context. The reply comes once the decision is durable."""
        bandit, now = await journal.current(), time.time()
        made = await asyncio.to_thread(journal.store.decision, key(body.id)) if body.id else None
        if made and json.loads(made.context)["context"] == body.context:
            # A client that lost the reply must learn which arm it is to be charged for.
            (arm,), (chance,) = json.loads(made.items), json.loads(made.propensities)
            mean, std = bandit.predict(body.context, arms=[arm])[arm]
            found = {"arm": arm, "mean": mean, "std": std, "propensity": chance}
            return reply({"decision": made.id, **found, "estimated": bool(made.estimated)})
        id, offer = body.id or journal.decision_id(now), bandit.on_offer(body.arms)
        described = dict(zip(map(str, offer.ids), offer.features or (), strict=False))
        request = {"context": body.context, "arms": described or offer.ids}
        if offer.fresh:
            # Through the store, so that every replica and every restart numbers arms alike.
            await service.record(row("meet", said={**request, "arms": body.arms}))
            now = time.time()
        choice = journal.model.propose(body.context, body.arms, id, service.policy(bandit))
        said = {"context": body.context, "features": described.get(str(choice.arm))}
        detail = to_json({"item": choice.arm, "value": said})
        event = row("choose", item=choice.arm, decision=choice.id)._replace(time=now, detail=detail)
        logged = service.describe(
            choice.id, now, None, choice, [choice.arm], [choice.propensity], request
        )
        await journal.commit([event], decisions=[logged])
        found = {
            "arm": choice.arm,
            "mean": choice.mean,
            "std": choice.std,
            "propensity": choice.propensity,
        }
        return reply({"decision": choice.id, **found, "estimated": choice.estimated})

    @app.post("/v1/reward", response_model=Receipt)
    async def reward(body: shapes.Reward) -> Response:
        """A decision's reward, which counts once. One that comes after the wait gets 410."""
        bandit = await journal.current()
        event = row("reward", value=float(body.reward), decision=key(body.decision, "decision"))
        service.check(event)
        # Named after its decision, so that retries in flight together are stored once.
        since = bandit.waiting_since(body.decision)
        named = event._replace(event_id=f"reward {event.decision} {since}")
        stored = [False] if since is None else await journal.commit([named])
        service.statistics.count(feedback=stored[0], reward=stored[0] * body.reward)
        return receipt(stored)

    @app.post("/v1/arms", response_model=Receipt, **admin)
    async def add_arm(body: shapes.Arm) -> Response:
        """Put an arm on offer."""
        detail = to_json({"item": body.arm, "value": body.features})
        return await service.record(row("add_arm", item=body.arm)._replace(detail=detail))

    @app.delete("/v1/arms/{arm:path}", response_model=Receipt, **admin)
    async def remove_arm(arm: str) -> Response:
        """Stop offering an arm."""
        return await service.record(row("remove_arm", item=arm))
