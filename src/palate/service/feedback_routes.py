"""The routes that take a recommender's feedback."""

import asyncio
import time
from typing import Any

from fastapi import FastAPI
from starlette.responses import Response

from palate.data.ids import key
from palate.errors import InputError
from palate.events import A_DAY, stamp
from palate.recommender.attribution import passed_over
from palate.service import schemas
from palate.service.context import Service, receipt, row, stored_key
from palate.service.replies import Receipt
from palate.store.schema import EventRow


def add_routes(app: FastAPI, service: Service) -> None:
    journal, cooldown = service.journal, service.journal.cooldown

    async def slate_of(user: str, decision: str) -> list[Any]:
        if page := cooldown.pages.get(decision):
            return page.items if page.user == user else []
        stored = await journal.ask(journal.store.decision, decision)
        return stored.shown if stored and stored.user == user else []

    async def event_of(said: schemas.Feedback) -> EventRow:
        user, item = stored_key(said.user, "user"), key(said.item, "item")
        kind = "skip" if said.skipped else "event" if said.event else "rate"
        value, decision = None if said.value is None else float(said.value), said.decision
        if type(said.value) is bool:
            journal.model.scale.number(said.value)  # the store holds it as a number
        when = None if said.time is None else stamp(said.time, 0, A_DAY)
        # A backfilled event answers no slate that is on show now.
        is_live = when is None or when > time.time() - cooldown.seconds
        if decision is None and is_live and cooldown.latest_with(user, item):
            await journal.current(user, visiting=True)  # another may have shown a later one
            decision = cooldown.latest_with(user, item)
        if decision is None and said.event is None and when is None and said.basket is None:
            return EventRow(0, time.time(), kind, user, item, value, None, None, said.event_id)
        slate = await slate_of(user, decision) if decision and not said.skipped else []
        above = passed_over(slate, item, said.event or value or 0.0, journal.model.scale)
        detail = {
            "said": said.event,
            "above": above or None,
            "inferred": decision != said.decision or None,
            "basket": None if said.basket is None else key(said.basket, "basket"),
        }
        return row(kind, user, item, value, decision, said.event_id, when, **detail)

    async def take(
        interactions: list[schemas.Feedback], batched: bool, skip_unknown: bool
    ) -> Response:
        skips = skip_unknown or any(said.skip_unknown for said in interactions)
        rec = await journal.current() if skips else journal.model
        events, ignored, unknown = [], 0, dict[Any, None]()
        for place, said in enumerate(interactions):
            try:
                if said.event and rec.scale.ignores(said.event):
                    ignored += 1
                elif (skip_unknown or said.skip_unknown) and not rec.has_item(said.item):
                    unknown[said.item] = None
                else:
                    events.append(await event_of(said))
                    await service.check_feedback(events[-1])
            except InputError as error:
                raise InputError(f"events.{place}: {error}" if batched else str(error)) from None
            if place % 200 == 199:
                await asyncio.sleep(0)
        stored = await journal.commit(events)
        service.statistics.count(feedback=sum(stored))
        more: dict[str, Any] = {"ignored": ignored} if ignored else {}
        return receipt(stored, **more, **({"unknown": list(unknown)} if skips else {}))

    @app.post("/v1/feedback", response_model=Receipt, tags=["feedback"])
    async def feedback(body: schemas.Feedback) -> Response:
        """One interaction. The reply comes once it is durable."""
        return await take([body], False, False)

    @app.post("/v1/feedback/batch", response_model=Receipt, tags=["feedback"])
    async def feedback_batch(body: schemas.FeedbackBatch) -> Response:
        """Many interactions: all are taken, or none."""
        return await take(body.events, True, body.skip_unknown)

    @app.post("/v1/retract", response_model=Receipt, tags=["feedback"])
    async def retract(body: schemas.Pair) -> Response:
        """Take back all that a user did with an item."""
        return await service.record(row("retract", body.user, body.item))
