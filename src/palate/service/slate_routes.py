"""The routes that ask a recommender for lists."""

import asyncio
import functools
import time
from typing import Any

from fastapi import FastAPI
from starlette.responses import Response

from palate.data.ids import key
from palate.recommender.cooldown import Page
from palate.recommender.lookups import Found
from palate.recommender.recommender import Recommender
from palate.recommender.slate import Slate
from palate.service import replies, schemas
from palate.service.context import Service, stored_key
from palate.service.routing import reply
from palate.service.settings import MAX_K
from palate.service.slate_queue import SlateQueue


def _reasons(
    rec: Recommender, user: Any, item: Any, k: int, given: Any = None, skip_unknown: bool = False
) -> list[dict[str, Any]]:
    given = given and [one for one in given if not skip_unknown or rec.has_item(one)]
    return [
        {**rec.label(r.item), "value": r.value, "effect": r.effect, "text": r.text}
        for r in rec.explain(user, item, k, given=given)
    ]


def _scored(rec: Recommender, slate: Slate) -> list[dict[str, Any]]:
    columns = slate.items, slate.mean.tolist(), slate.std.tolist(), slate.propensity.tolist()
    return [
        {**rec.label(item), "mean": mean, "std": std, "propensity": chance}
        for item, mean, std, chance in zip(*columns, strict=True)
    ]


def _remarks(body: schemas.Rules, slate: Slate) -> dict[str, Any]:
    unknown = {"unknown": slate.unknown} if body.skip_unknown else {}
    return unknown | {"notes": notes} if (notes := slate.notes) else unknown


def _listed(rec: Recommender, found: Found) -> Response:
    rows = zip(found.items, found.score.tolist(), strict=True)
    return reply(
        {"items": [{**rec.label(item), "score": score} for item, score in rows]}
        | ({"notes": found.notes} if found.notes else {})
    )


def add_routes(app: FastAPI, service: Service) -> None:
    journal, cooldown = service.journal, service.journal.cooldown
    plain_slates = SlateQueue(service)

    @app.post("/v1/recommend", response_model=replies.Slate, tags=["deciding"])
    async def recommend(body: schemas.Recommend) -> Response:
        """A slate for a user, who may be new; or for the items that are `given`, with or without one."""
        user = None if body.user is None else stored_key(body.user, "user")
        await journal.current(user, visiting=True)
        request, is_logged = body.options(), not body.preview and body.given is None
        if user and is_logged:
            if not body.explain and (plain := await plain_slates.slate(user, body.k, request)):
                return reply(plain)
            await plain_slates.wait_for(user)
        rec, id = journal.model, journal.decision_id(now := time.time())
        policy = service.policy if is_logged else journal.replica.policy
        ask = functools.partial(rec.recommend, user, body.k, policy=policy, id=id, **request)
        if is_logged and user and body.offset is None:
            slate = cooldown.slate(user, now, body.k, body.exclude, ask, request)
            cooldown.note(Page(id, user, now, slate.items))
            journal.shown_new += (new := rec.new_among(slate.items))
        else:
            slate, new = await asyncio.to_thread(ask) if (body.offset or 0) > MAX_K else ask(), []
        items = _scored(rec, slate)
        if is_logged:
            chances, context = slate.propensity.tolist(), {**request, "k": body.k}
            logged = service.describe(id, now, user, slate, slate.items, chances, context, len(new))
            journal.decisions.append(logged)
            service.statistics.decided([logged], len(items))
        for entry in items if body.explain else ():
            reasons = await asyncio.to_thread(
                _reasons, rec, user, entry["item"], 3, body.given, body.skip_unknown
            )
            entry["reason"] = max(reasons, key=lambda reason: reason["effect"], default=None)
        about = {"estimated": slate.estimated, "version": rec.version, **_remarks(body, slate)}
        return reply({"decision": id, "items": items, **about})

    @app.post("/v1/recommend/batch", response_model=replies.Slates, tags=["deciding"])
    async def recommend_batch(body: schemas.RecommendBatch) -> Response:
        """A slate for each of many users, as for a mailing. They are not logged, and have no cooldown."""
        rec, id = await journal.current(), journal.decision_id(time.time())

        def answer() -> Response:
            slates = rec.recommend(
                body.users, body.k, policy=journal.replica.policy, id=id, **body.options()
            )
            listed = [
                {"user": user, "items": _scored(rec, one)}
                for user, one in zip(body.users, slates, strict=True)
            ]
            return reply(
                {
                    "slates": listed,
                    "version": rec.version,
                    **(_remarks(body, slates[0]) if slates else {}),
                }
            )

        return await asyncio.to_thread(answer)

    @app.post("/v1/trending", response_model=replies.Found, tags=["lookups"])
    async def trending(body: schemas.Trending) -> Response:
        """The items that most users have liked lately."""
        rec = await journal.current()
        return _listed(rec, await asyncio.to_thread(rec.trending, body.k, where=body.where))

    @app.post("/v1/search", response_model=replies.Found, tags=["lookups"])
    async def search(body: schemas.Search) -> Response:
        """Items by the words of their titles, or parts of words, in any case or accents."""
        rec = await journal.current()
        return _listed(
            rec, await asyncio.to_thread(rec.search, body.query, body.k, where=body.where)
        )

    @app.post("/v1/audience", response_model=replies.Audience, tags=["lookups"])
    async def audience(body: schemas.Audience) -> Response:
        """The users who are likeliest to like an item."""
        rec = await journal.current()
        found = await asyncio.to_thread(rec.audience, body.item, body.k, repeats=body.repeats)
        rows = zip(found.users, found.mean.tolist(), found.std.tolist(), strict=True)
        return reply(
            {"users": [{"user": user, "mean": mean, "std": std} for user, mean, std in rows]}
        )

    @app.post("/v1/similar", response_model=replies.Similar, tags=["lookups"])
    async def similar(body: schemas.Similar) -> Response:
        """Items like this one."""
        rec = await journal.current()
        found = await asyncio.to_thread(rec.similar, body.item, body.k, where=body.where)
        rows = zip(found.items, found.similarity.tolist(), found.reasons, strict=True)
        items = [
            {**rec.label(item), "similarity": value, "reason": why} for item, value, why in rows
        ]
        return reply({"items": items})

    @app.post("/v1/explain", response_model=replies.Reasons, tags=["lookups"])
    async def explain(body: schemas.Explain) -> Response:
        """The user's interactions that moved this item's score most."""
        rec = await journal.current(None if body.user is None else key(body.user, "user"))
        asked = rec, body.user, body.item, body.k, body.given
        return reply({"reasons": await asyncio.to_thread(_reasons, *asked)})
