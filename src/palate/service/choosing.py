"""A bandit's routes."""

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
        choice = bandit.propose(
            body.context, body.arms, body.id or service.decision_id(now), service.policy(bandit)
        )
        chance, offered = choice.propensity, body.arms
        features = (
            {key(arm): own for arm, own in offered.items()}[str(choice.arm)]
            if isinstance(offered, dict)
            else None
        )
        event = row("choose", item=choice.arm, decision=choice.id)
        detail = {"item": choice.arm, "value": {"context": body.context, "features": features}}
        await journal.commit([event._replace(detail=to_json(detail))])
        service.log(
            choice.id,
            now,
            None,
            choice,
            [choice.arm],
            [chance],
            {"context": body.context, "arms": offered},
        )
        found = {"arm": choice.arm, "mean": choice.mean, "std": choice.std, "propensity": chance}
        return reply({"decision": choice.id, **found, "estimated": choice.estimated})

    @app.post("/v1/reward", response_model=Receipt)
    async def reward(body: shapes.Reward) -> Response:
        """A decision's reward, which counts once. One that comes after the wait gets 410."""
        bandit = await journal.current()
        event = row("reward", value=float(body.reward), decision=key(body.decision, "decision"))
        service.check(event)
        stored = [False] if bandit.is_rewarded(body.decision) else await journal.commit([event])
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
