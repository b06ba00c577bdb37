"""The HTTP application."""

import asyncio
import contextlib
import functools
import gc
import json
import os
import sys
from collections.abc import AsyncIterator
from typing import Any

import prometheus_client
from fastapi import FastAPI, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from palate.data.ids import key
from palate.policies.picks import name_of
from palate.recommender.recommender import Recommender
from palate.service import bandit_routes, recommender_routes, replies
from palate.service.context import Service
from palate.service.description import problems, specification
from palate.service.guard import Guard
from palate.service.journal import Journal
from palate.service.pages import add_pages
from palate.service.replica import Replica
from palate.service.reporter import Reporter
from palate.service.routing import PROBLEMS, QuickRoute, problem, reply
from palate.service.settings import Settings
from palate.service.statistics import Statistics
from palate.store.backends import Unavailable
from palate.store.database import Store


class Guarded(FastAPI):
    """The guard comes before even FastAPI's own layers, which a direct route does without."""

    guard: Guard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.guard(scope, receive, send)


def create_app(settings: Settings) -> FastAPI:
    store = Store(settings.store, claimed=True)
    try:
        replica = Replica(settings, store)
    except BaseException:
        store.close()
        raise
    journal, statistics = Journal(replica), Statistics()
    reporter = Reporter(service := Service(settings, journal, statistics))
    is_recommender = isinstance(replica.model, Recommender)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        chores = journal.keep_writing(), replica.keep_up(), reporter.keep_counting()
        tasks = list(map(asyncio.create_task, chores))
        yield
        with contextlib.suppress(Unavailable):
            await journal.write()
            await reporter.count()
        for task in tasks:
            task.cancel()
        replica.close()
        store.close()

    app = Guarded(
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        responses=problems(400, 401, 403, 413, 422, 503),
    )
    app.openapi = functools.cache(lambda: specification(app))  # type: ignore[method-assign]
    app.router.route_class = QuickRoute
    for kind in PROBLEMS:
        app.add_exception_handler(kind, _problem)
    routes: Any = recommender_routes if is_recommender else bandit_routes
    routes.add_routes(app, service)
    statistics.version.set_function(lambda: replica.model.version)

    @app.delete("/v1/users/{user:id}", response_model=replies.Erased, **service.admin)
    async def erase_user(user: str) -> Response:
        """Erase a user and their aliases from the model and the store."""
        names = (await journal.current(key(user, "the user"))).names(user)
        await journal.flush()
        is_known = replica.model.knows(names[0]) or await journal.ask(store.mentions, names)
        await journal.erase(names)
        return reply({"erased": len(names) if is_known else 0})

    @app.get("/health", response_model=replies.Health, tags=["monitoring"])
    async def health() -> Response:
        """200 while the store takes writes, and 503 while it does not. Needs no key."""
        if journal.failure:
            return reply({"status": "unavailable", "error": "the store is unavailable"}, 503)
        return reply({"status": "ok", "version": replica.model.version})

    @app.get("/metrics", response_class=PlainTextResponse, tags=["monitoring"])
    async def metrics() -> Response:
        """This process's counts and timings, in Prometheus's text format."""
        return Response(
            prometheus_client.generate_latest(statistics.registry),
            media_type=prometheus_client.CONTENT_TYPE_LATEST,
        )

    @app.get("/v1/status", response_model=replies.Status, tags=["monitoring"])
    async def status() -> Response:
        """The model, and this process's last hour."""
        model = replica.model
        about = {
            "version": model.version,
            "events": model.sequence,
            "policy": name_of(replica.policy),
        }
        return reply(
            routes.describe(model)
            | about
            | {"last_refit": replica.last_refit}
            | statistics.summary()
        )

    reporter.add_route(app)
    add_pages(app, is_recommender)
    app.guard = Guard(functools.partial(FastAPI.__call__, app), app.routes, settings, statistics)
    return app


async def _problem(_: Request, error: Exception) -> Response:
    return problem(error)


def tuned(app: FastAPI) -> FastAPI:
    """For a process that only serves: short pauses for the collector and for background threads."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    sys.setswitchinterval(0.001)
    return app


def worker_app() -> FastAPI:
    return tuned(create_app(Settings(**json.loads(os.environ["PALATE_WORKER_SETTINGS"]))))
