"""A recommender's routes."""

import asyncio
import functools
import json
import time
from typing import Any

from fastapi import FastAPI
from starlette.responses import Response

from palate.data.ids import key
from palate.data.records import with_features
from palate.errors import InputError
from palate.recommender.attribution import Shown, passed_over
from palate.recommender.recommender import Recommender
from palate.service import schemas
from palate.service.context import Service, receipt, row, stored_key
from palate.service.schemas import Receipt, reply
from palate.service.settings import MAX_CELLS
from palate.store.schema import EventRow

_OPTIONS = ("candidates", "where", "variety")


def _named(rec: Recommender, item: Any) -> dict[str, Any]:
    title = rec.title(item)
    return {"item": item} if title == str(item) else {"item": item, "title": title}


def _reasons(rec: Recommender, user: Any, item: Any, k: int) -> list[dict[str, Any]]:
    return [
        {**_named(rec, r.item), "value": r.value, "effect": r.effect, "text": r.text}
        for r in rec.explain(user, item, k)
    ]


def add_routes(app: FastAPI, service: Service) -> None:
    journal, cooldown, admin = service.journal, service.journal.cooldown, service.admin

    @functools.lru_cache(1024)
    def is_like_in(version: int, said: float | str) -> bool:
        return bool(journal.model.scale.is_like(said))

    def is_like(said: float | str) -> bool:
        return is_like_in(journal.model.version, said)  # a new file can bring another scale

    @app.post("/v1/recommend", response_model=schemas.Slate)
    async def recommend(body: schemas.Recommend) -> Response:
        """A slate for a user, who may be new."""
        user = stored_key(body.user, "user")
        rec, now = await journal.current(user), time.time()
        id = journal.decision_id(now)
        options = {
            name: given for name in _OPTIONS if (given := getattr(body, name)) or given == []
        }
        policy = journal.replica.policy if body.preview else service.policy
        ask = functools.partial(rec.recommend, user, body.k, policy=policy, id=id, **options)
        slate = (
            ask(exclude=body.exclude)
            if body.preview
            else cooldown.slate(user, now, body.k, body.exclude, ask)
        )
        chances = slate.propensity.tolist()
        if not body.preview:
            new = rec.new_among(slate.items)
            journal.shown_new += new
            cooldown.note(id, Shown(user, now, slate.items))
            context = {
                "k": body.k,
                **options,
                **({"exclude": body.exclude} if body.exclude else {}),
            }
            journal.decisions.append(
                service.describe(id, now, user, slate, slate.items, chances, context, len(new))
            )
        items = [
            {**_named(rec, item), "mean": mean, "std": std, "propensity": chance}
            for item, mean, std, chance in zip(
                slate.items, slate.mean.tolist(), slate.std.tolist(), chances, strict=True
            )
        ]
        for entry in items if body.explain else ():
            reasons = await asyncio.to_thread(_reasons, rec, user, entry["item"], 3)
            entry["reason"] = max(reasons, key=lambda reason: reason["effect"], default=None)
        return reply(
            {"decision": id, "items": items, "estimated": slate.estimated, "version": rec.version}
        )

    async def slate_of(user: str, decision: str) -> list[Any]:
        if page := cooldown.shown.get(decision):
            return page.items if page.user == user else []
        stored = await journal.ask(journal.store.decision, decision)
        return json.loads(stored.items) if stored and stored.user == user else []

    async def event_of(said: schemas.Feedback) -> EventRow:
        user, item = stored_key(said.user, "user"), key(said.item, "item")
        kind = "skip" if said.skipped else "event" if said.event else "rate"
        value, decision = None if said.value is None else float(said.value), said.decision
        if type(said.value) is bool:
            journal.model.scale.number(said.value)  # the store holds it as a number
        if decision is None and cooldown.latest_with(user, item):
            await journal.current(user)  # another replica may have shown a later one
            decision = cooldown.latest_with(user, item)
        if decision is None and said.event is None:
            return EventRow(0, time.time(), kind, user, item, value, None, None, said.event_id)
        slate = await slate_of(user, decision) if decision and not said.skipped else []
        above = passed_over(slate, item, said.event or value or 0.0, journal.model.scale)
        detail = {
            "said": said.event,
            "above": above or None,
            "inferred": decision != said.decision or None,
        }
        return row(kind, user, item, value, decision, said.event_id, **detail)

    async def take(interactions: list[schemas.Feedback], batched: bool) -> Response:
        events = []
        for place, said in enumerate(interactions):
            try:
                events.append(await event_of(said))
                await service.check_feedback(events[-1])
            except InputError as error:
                raise InputError(f"events.{place}: {error}" if batched else str(error)) from None
            if place % 200 == 199:
                await asyncio.sleep(0)
        stored = await journal.commit(events)
        likes = sum(
            fresh and not a.skipped and is_like(a.event or a.value or 0)
            for a, fresh in zip(interactions, stored, strict=True)
        )
        service.statistics.count(feedback=sum(stored), reward=likes)
        return receipt(stored)

    @app.post("/v1/feedback", response_model=Receipt)
    async def feedback(body: schemas.Feedback) -> Response:
        """One interaction. The reply comes once it is durable."""
        return await take([body], batched=False)

    @app.post("/v1/feedback/batch", response_model=Receipt)
    async def feedback_batch(body: schemas.FeedbackBatch) -> Response:
        """Many interactions: all are taken, or none."""
        return await take(body.events, batched=True)

    @app.post("/v1/retract", response_model=Receipt)
    async def retract(body: schemas.Pair) -> Response:
        """Take back all that a user did with an item."""
        return await service.record(row("retract", body.user, body.item))

    @app.post("/v1/similar")
    async def similar(body: schemas.Similar) -> Response:
        """Items like this one."""
        rec = await journal.current()
        found = await asyncio.to_thread(rec.similar, body.item, body.k, where=body.where)
        rows = zip(found.items, found.similarity.tolist(), found.reasons, strict=True)
        items = [
            {**_named(rec, item), "similarity": value, "reason": why} for item, value, why in rows
        ]
        return reply({"items": items})

    @app.post("/v1/explain")
    async def explain(body: schemas.Explain) -> Response:
        """The user's interactions that moved this item's score most."""
        return reply(
            {
                "reasons": await asyncio.to_thread(
                    _reasons, await journal.current(), body.user, body.item, body.k
                )
            }
        )

    @app.post("/v1/merge", response_model=Receipt)
    async def merge(body: schemas.Merge) -> Response:
        """Give a visitor's interactions to a user."""
        return await service.record(row("merge", body.visitor, said=stored_key(body.user, "user")))

    @app.get("/v1/users/{user:id}")
    async def read_user(user: str) -> Response:
        """A user's interactions, oldest first. Misses inferred from clicks are listed apart."""
        history = (await journal.current()).history(user)
        given = [
            {**interaction._asdict(), "skipped": interaction.kind == "skipped"}
            for interaction in history
            if interaction.kind != "missed"
        ]
        return reply(
            {
                "user": user,
                "feedback": given,
                "missed": [a.item for a in history if a.kind == "missed"],
            }
        )

    @app.put("/v1/users/{user:id}", response_model=Receipt)
    async def describe_user(user: str, body: schemas.Person) -> Response:
        """Set a user's attributes."""
        return await service.record(
            row("add_users", user, said=with_features([user], [body.attributes], "user"))
        )

    @app.delete("/v1/users/{user:id}", **admin)
    async def erase_user(user: str) -> Response:
        """Erase a user and their aliases from the model, the events, the decisions and the snapshot."""
        names = (await journal.current()).names(user)
        await journal.erase(names)
        return reply({"erased": len(names)})

    def items_event(kind: str, body: schemas.Items) -> EventRow:
        names = {name for entry in body.items for name in entry.attributes}
        if len(names) * len(body.items) > MAX_CELLS:
            raise InputError(
                f"items: {len(body.items):,} items with {len(names):,} attribute names between them "
                f"make over {MAX_CELLS:,} cells; send fewer at a time"
            )
        table = with_features(
            [entry.item for entry in body.items], [entry.attributes for entry in body.items], "item"
        )
        return row(kind, event_id=body.event_id, said=table)

    @app.post("/v1/items", response_model=Receipt, **admin)
    async def add_items(body: schemas.Items) -> Response:
        """Put new items on offer."""
        return await service.record(items_event("add_items", body))

    @app.put("/v1/items", response_model=Receipt, **admin)
    async def put_items(body: schemas.Items) -> Response:
        """Add the items that are new, and update the rest."""
        return await service.record(items_event("put_items", body))

    @app.patch("/v1/items", response_model=Receipt, **admin)
    async def update_items(body: schemas.Items) -> Response:
        """Change some attributes of some items."""
        return await service.record(items_event("update_items", body))

    @app.delete("/v1/items/{item:id}", response_model=Receipt, **admin)
    async def remove_item(item: str) -> Response:
        """Stop offering an item."""
        return await service.record(row("remove_items", said=[item]))

    @app.post("/v1/refit", **admin)
    async def refit(asked: schemas.Refit | None = None, force: bool = False) -> Response:
        """Refit now, while serving. A model that is worse on recent feedback is swapped in only by `force`."""
        await journal.current()
        await journal.upkeep(refit=True, force=force or bool(asked and asked.force))
        return reply(journal.replica.last_refit)


def describe(rec: Recommender) -> dict[str, Any]:
    new = rec.new_items
    busiest = sorted(new, key=lambda item: -new[item])[:10]
    guess = rec.predict(["a stranger"], busiest)
    rows = zip(busiest, guess.mean.tolist(), guess.std.tolist(), strict=True)
    return {
        "kind": "recommender",
        "objective": rec.objective,
        "scale": {"values": rec.scale.values, "low": rec.scale.low, "high": rec.scale.high},
        "new_count": len(new),
        "new_items": [
            {**_named(rec, item), "answers": new[item], "mean": mean, "std": std}
            for item, mean, std in rows
        ],
    }
