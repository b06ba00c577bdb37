"""A bandit's routes."""

import asyncio
import dataclasses
from typing import Annotated, Any

from fastapi import FastAPI, Query
from starlette.responses import Response

from palate.bandit.bandit import Bandit
from palate.bandit.findings import Findings
from palate.service import replies, schemas
from palate.service.bandit_decisions import Decisions
from palate.service.context import Service, row, to_json
from palate.service.description import problems
from palate.service.replies import Receipt
from palate.service.routing import reply


def describe(bandit: Bandit) -> dict[str, Any]:
    counts = {"waiting": bandit.waiting, "lapsed": bandit.lapsed}
    return {"kind": "bandit", "arms": bandit.arms[:1000], **counts}


def add_routes(app: FastAPI, service: Service) -> None:
    journal, admin, decisions = service.journal, service.admin, Decisions(service)

    @app.post("/v1/choose", response_model=replies.Choice | replies.Choices, tags=["deciding"])
    async def choose(body: schemas.Choose) -> Response:
        """An arm for a context, or one for each of `contexts`. The reply comes once it is durable."""
        if body.contexts is not None:
            return reply({"choices": await decisions.make_each(body, body.contexts)})
        return reply((await decisions.make(body.context, body.arms, body.id, body.user))[0])

    @app.post("/v1/rank", response_model=replies.Choices, tags=["deciding"])
    async def rank(body: schemas.Rank) -> Response:
        """An arm for each of k slots, best first. Each is a decision of its own."""
        choices = await decisions.make(body.context, body.arms, body.id, body.user, body.k)
        return reply({"choices": choices})

    @app.post(
        "/v1/predict", response_model=replies.Guesses | replies.GuessesOfEach, tags=["lookups"]
    )
    async def predict(body: schemas.Predict) -> Response:
        """Each arm's expected reward, for a context or for each of `contexts`. It stores nothing."""
        contexts = [body.context] if body.contexts is None else body.contexts
        guesses = (await journal.current()).predict([own or {} for own in contexts], arms=body.arms)
        found = [
            {"arms": [{"arm": arm, "mean": mean, "std": std} for arm, (mean, std) in own.items()]}
            for own in guesses
        ]
        return reply(found[0] if body.contexts is None else {"predictions": found})

    @app.post("/v1/reward", response_model=Receipt, responses=problems(410), tags=["feedback"])
    async def reward(body: schemas.Reward) -> Response:
        """A decision's reward, which counts once; or several as `rewards`. One that is too late gets 410."""
        return await decisions.reward(body.each())

    @app.get("/v1/report/findings", response_model=Findings, tags=["monitoring"])
    async def findings(
        arms: Annotated[
            list[str] | None, Query(description="Those of one experiment; repeat it for each.")
        ] = None,
    ) -> Response:
        """What the model concludes. Each arm's rate and chance of being best, by segment too, and the lift."""
        found = await asyncio.to_thread((await journal.current()).report, arms)
        return reply(
            {field.name: getattr(found, field.name) for field in dataclasses.fields(Findings)}
        )

    @app.post("/v1/arms", response_model=Receipt, **admin)
    async def add_arm(body: schemas.Arm) -> Response:
        """Put an arm on offer."""
        detail = to_json({"item": body.arm, "value": body.features})
        return await service.record(row("add_arm", item=body.arm)._replace(detail=detail))

    @app.delete("/v1/arms/{arm:id}", response_model=Receipt, **admin)
    async def remove_arm(arm: str) -> Response:
        """Stop offering an arm."""
        return await service.record(row("remove_arm", item=arm))
