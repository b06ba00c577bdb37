"""Keeps the store's tallies current, and answers `GET /v1/report` from them."""

import asyncio
import logging
import math
import time
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query
from starlette.responses import Response

from palate.recommender.recommender import Recommender
from palate.service import replies
from palate.service.context import Service
from palate.service.report import report
from palate.service.routing import reply
from palate.store.backends import Unavailable

_log = logging.getLogger("palate.service")
_EVERY = 1.0  # seconds between steps, and the most that a request spends on them


class Reporter:
    def __init__(self, service: Service) -> None:
        self._journal, self._errors = service.journal, service.statistics.unsaved_errors
        self._store, self._turn = service.journal.store, asyncio.Lock()
        self._behind_since = math.inf
        self._is_recommender = isinstance(service.journal.model, Recommender)

    async def count(self) -> bool:
        """One step. True if more is left."""
        async with self._turn:
            if self._journal.failure:
                return False
            errors, rec = self._errors.copy(), self._journal.model if self._is_recommender else None
            more = await asyncio.to_thread(self._store.counting.step, rec, errors)
            self._errors -= errors
            self._behind_since = min(self._behind_since, time.monotonic()) if more else math.inf
            return more

    async def keep_counting(self) -> None:
        while True:
            started, pause = time.monotonic(), _EVERY
            try:
                if await self.count():
                    pause = (time.monotonic() - started) / 4  # so that commits get the lock
            except Unavailable as error:
                _log.debug("Counting waits: %s", error)
            except Exception:
                _log.exception("Counting failed")
                pause = 10 * _EVERY
            await asyncio.sleep(pause)

    async def _catch_up(self) -> None:
        """With what has just been acknowledged. A long backlog is left to the background."""
        await self._journal.flush()
        while time.monotonic() - self._behind_since < _EVERY and await self.count():
            pass

    async def report(self, window: str, k: int) -> dict[str, Any]:
        journal, problem = self._journal, self._journal.failure
        if not problem:
            try:
                await self._catch_up()
            except Unavailable as error:
                problem = error
        if problem and self._store.shared:
            raise Unavailable(str(problem))  # a read could hang, where SQLite's still works
        asked = self._store, journal.model, window, k, time.time(), self._errors.copy()
        found = await journal.ask(report, *asked)
        return found | {"problem": problem and "the store takes no writes"}

    def add_route(self, app: FastAPI) -> None:
        shape = replies.RecommenderReport if self._is_recommender else replies.BanditReport

        @app.get("/v1/report", response_model=shape, tags=["monitoring"])
        async def report(
            window: Literal["hour", "day", "month"] = "month",
            k: Annotated[int, Query(ge=1, le=1000, description="Arms or items to list.")] = 100,
        ) -> Response:
            """Decisions, what they earned, errors and refits: from the store, and so alike on every replica."""
            return reply(await self.report(window, k))
