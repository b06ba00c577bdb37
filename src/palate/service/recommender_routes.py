"""A recommender's routes: those for its users, its items and its fit, and those of the files beside this."""

import asyncio
from typing import Annotated, Any

from fastapi import FastAPI, Query
from starlette.responses import Response

from palate.data.ids import key
from palate.data.reading.records import with_features
from palate.errors import InputError
from palate.recommender.inspection import HistoryEntry
from palate.recommender.recommender import Recommender
from palate.service import feedback_routes, replies, schemas, slate_routes
from palate.service.context import Service, row, stored_key
from palate.service.replies import Receipt
from palate.service.routing import reply
from palate.service.settings import MAX_CELLS, MAX_LISTED
from palate.store.schema import EventRow


def add_routes(app: FastAPI, service: Service) -> None:
    journal, admin = service.journal, service.admin
    slate_routes.add_routes(app, service)
    feedback_routes.add_routes(app, service)

    @app.post("/v1/merge", response_model=Receipt, tags=["feedback"])
    async def merge(body: schemas.Merge) -> Response:
        """Give a visitor's interactions to a user."""
        user = stored_key(body.user, "user")
        return await service.record(row("merge", body.visitor, said=user), user)

    @app.get("/v1/users", response_model=replies.Users, **admin)
    async def list_users(
        offset: Annotated[int, Query(ge=0)] = 0,
        k: Annotated[int, Query(ge=1, le=MAX_LISTED)] = MAX_LISTED,
    ) -> Response:
        """Users' ids, in the order that they came."""
        rec = await journal.current()
        users = await asyncio.to_thread(lambda: rec.users)
        return reply({"users": users[offset : offset + k], "total": len(users)})

    @app.get("/v1/users/{user:id}", response_model=replies.History, tags=["lookups"])
    async def read_user(user: str) -> Response:
        """A user's interactions, oldest first. Misses inferred from clicks are listed apart."""
        rec = await journal.current(key(user, "the user"))
        history = rec.history(user)
        given = [
            one._asdict()
            | rec.label(one.item)
            | {"skipped": one.kind == "skipped", "liked": _is_liked(rec, one)}
            for one in history
            if one.kind != "missed"
        ]
        return reply(
            {
                "user": user,
                "feedback": given,
                "missed": [a.item for a in history if a.kind == "missed"],
            }
        )

    @app.put("/v1/users/{user:id}", response_model=Receipt, tags=["feedback"])
    async def describe_user(user: str, body: schemas.Person) -> Response:
        """Set a user's attributes."""
        return await service.record(
            row("add_users", user, said=with_features([user], [body.attributes], "user"))
        )

    @app.get("/v1/items/{item:id}", response_model=replies.Described, tags=["lookups"])
    async def read_item(item: str) -> Response:
        """An item's title and attributes."""
        rec = await journal.current()
        return reply(rec.label(item) | {"attributes": rec.attributes(item)})

    async def items_event(kind: str, body: schemas.Items) -> EventRow:
        names = {name for entry in body.items for name in entry.attributes}
        if len(names) * len(body.items) > MAX_CELLS:
            raise InputError(
                f"items: {len(body.items):,} items with {len(names):,} attribute names between them "
                f"make over {MAX_CELLS:,} cells; send fewer at a time"
            )
        table = with_features(
            [entry.item for entry in body.items], [entry.attributes for entry in body.items], "item"
        )
        rec = await journal.current()
        found = await asyncio.to_thread(rec.embeddings, table) if rec.text else {}
        # Stored with the event, so that replicas and restarts need not run the sentence model.
        embeddings = {name: rows.astype(float).round(5).tolist() for name, rows in found.items()}
        return row(kind, event_id=body.event_id, said=table, embeddings=embeddings or None)

    @app.post("/v1/items", response_model=Receipt, **admin)
    async def add_items(body: schemas.Items) -> Response:
        """Put new items on offer."""
        return await service.record(await items_event("add_items", body))

    @app.put("/v1/items", response_model=Receipt, **admin)
    async def put_items(body: schemas.Items) -> Response:
        """Add the items that are new, and update the rest."""
        return await service.record(await items_event("put_items", body))

    @app.patch("/v1/items", response_model=Receipt, **admin)
    async def update_items(body: schemas.Items) -> Response:
        """Change some attributes of some items."""
        return await service.record(await items_event("update_items", body))

    @app.delete("/v1/items/{item:id}", response_model=Receipt, **admin)
    async def remove_item(item: str) -> Response:
        """Stop offering an item."""
        return await service.record(row("remove_items", said=[item]))

    @app.post("/v1/refit", response_model=replies.Refitted, **admin)
    async def refit(asked: schemas.Refit | None = None, force: bool = False) -> Response:
        """Refit now, while serving. A model that is worse on recent feedback is swapped in only by `force`."""
        await journal.current()
        await journal.upkeep(refit=True, force=force or bool(asked and asked.force))
        return reply(journal.replica.last_refit)


def _is_liked(rec: Recommender, entry: HistoryEntry) -> bool:
    return entry.kind != "skipped" and (entry.value is None or rec.scale.is_like(entry.value))


def describe(rec: Recommender) -> dict[str, Any]:
    new = rec.new_items
    busiest = sorted(new, key=lambda item: -new[item])[:10]
    guess = rec.recommend(None, 10, given=[], candidates=busiest, policy="greedy")
    rows = zip(guess.items, guess.mean.tolist(), guess.std.tolist(), strict=True)
    return {
        "kind": "recommender",
        "objective": rec.objective,
        "scale": {"values": rec.scale.values, "low": rec.scale.low, "high": rec.scale.high},
        "new_count": len(new),
        "new_items": [
            {**rec.label(item), "answers": new[item], "mean": mean, "std": std}
            for item, mean, std in sorted(rows, key=lambda row: busiest.index(row[0]))
        ],
    }
