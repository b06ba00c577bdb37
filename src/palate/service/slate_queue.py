"""Plain slates, which are most of a service's work, ranked in groups beside the event loop.

Ranking needs no GIL, so it goes on while the loop reads and answers other requests.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from palate.compute import Array
from palate.errors import InputError
from palate.policies import Mixed, Turn
from palate.policies.builtin import is_at_random
from palate.recommender.cooldown import Page
from palate.recommender.stored.served import ServedRecommender
from palate.service.context import Service, to_json
from palate.store.schema import DecisionRow

_OPTIONS = {"where", "repeats"}  # those that many requests share
_WORTH_A_THREAD = 3  # requests
_MOST = 16  # in a group, so that the loop can answer one while the next is ranked
type Answer = dict[str, Any] | None


class _Group(NamedTuple):
    k: int
    options: dict[str, Any]
    context: str  # the two as JSON
    users: list[str]


class SlateQueue:
    def __init__(self, service: Service) -> None:
        self._service, self._journal = service, service.journal
        self._groups: dict[str, _Group] = {}  # by context, until the loop's next turn
        self._answers: dict[str, asyncio.Future[Answer]] = {}  # by user
        self._thread, self._started = (
            ThreadPoolExecutor(1, "slates"),
            0,
        )  # groups not yet handed back

    async def wait_for(self, user: str) -> None:
        """Until their last slate is in their cooldown, so that the next has no repeats."""
        while earlier := self._answers.get(user):
            await asyncio.wait([earlier])

    async def slate(self, user: str, k: int, options: dict[str, Any]) -> Answer:
        """A logged slate's reply; or None if it is no plain case, and so nothing was done."""
        if user in self._answers:
            await self.wait_for(user)
        if not (options.keys() <= _OPTIONS and isinstance(self._journal.model, ServedRecommender)):
            return None
        loop = asyncio.get_running_loop()
        if not self._groups:
            loop.call_soon(self._start_all)
        context = to_json({**options, "k": k}) if options else f'{{"k":{k}}}'
        if not (group := self._groups.get(context)):
            group = self._groups[context] = _Group(k, options, context, [])
        group.users.append(user)
        answer = self._answers[user] = loop.create_future()
        return await answer

    def _start_all(self) -> None:
        groups, self._groups = self._groups, {}
        for group in groups.values():
            for start in range(0, len(group.users), _MOST):
                self._or_fail(self._start, group._replace(users=group.users[start : start + _MOST]))

    def _or_fail(self, step: Callable[..., None], group: _Group, *more: Any) -> None:
        """Whatever goes wrong, no request may be left waiting."""
        try:
            step(group, *more)
        except Exception as error:
            for user in group.users:
                self._answer(user, None if isinstance(error, InputError) else error)

    def _answer(self, user: str, answer: Answer | Exception) -> None:
        if (future := self._answers.pop(user, None)) and not future.done():
            finish: Any = (
                future.set_exception if isinstance(answer, Exception) else future.set_result
            )
            finish(answer)

    def _start(self, group: _Group) -> None:
        rec, policy, now = self._journal.model, self._service.policy, time.time()
        inner, spare = (policy.policy, policy.spare) if type(policy) is Mixed else (policy, 0)
        rows = self._journal.cooldown.rows
        resting = [rows(user, now, rec.version, rec.rows_of) for user in group.users]
        rank = rec.begin_plain(group.users, resting, group.k + spare, inner, **group.options)
        if rank is None:
            for user in group.users:
                self._answer(user, None)
            return None
        if len(group.users) < _WORTH_A_THREAD and not self._started:
            return self._finish(group, rec, now, rank)
        self._started, loop = self._started + 1, asyncio.get_running_loop()

        def hand_back(ranked: Future[Any]) -> None:
            self._started -= 1
            self._or_fail(self._finish, group, rec, now, ranked.result)

        ranking = self._thread.submit(rank)
        return ranking.add_done_callback(lambda done: loop.call_soon_threadsafe(hand_back, done))

    def _finish(
        self, group: _Group, rec: ServedRecommender, now: float, ranked: Callable[[], Any]
    ) -> None:
        picks, reported = ranked()
        logged = []
        for user, good, figures in zip(group.users, picks, reported, strict=True):
            if good[-1] < 0:
                self._answer(user, None)
                continue
            answer, row = self._slate(group, rec, now, user, good, figures)
            logged.append(row)
            self._answer(user, answer)
        self._journal.decisions += logged
        self._service.statistics.decided(logged, group.k)

    def _slate(
        self,
        group: _Group,
        rec: ServedRecommender,
        now: float,
        user: str,
        good: Array,
        figures: Array,
    ) -> tuple[Answer, DecisionRow]:
        """From the `good` items' rows, best first, and their means over their standard deviations."""
        policy, id, k = self._service.policy, self._journal.decision_id(now), group.k
        places: Any = slice(k)
        chances, at_random = [1.0] * k, False
        if type(policy) is Mixed:
            if at_random := is_at_random(policy, turn := Turn(rec.seed, id, 0)):
                places, chances = policy.drawn_places(len(good), k, turn)
            else:
                chances = [policy.usual_chance(len(good))] * k
        rows, (means, stds) = good[places], figures[:, places].tolist()
        labels = rec.labels(rows.tolist())
        entries = [
            {**label, "mean": mean, "std": std, "propensity": chance}
            for label, mean, std, chance in zip(labels, means, stds, chances, strict=True)
        ]
        items = [label["item"] for label in labels]
        self._journal.cooldown.note(Page(id, user, now, items, rows.tobytes(), rec.version))
        row = self._service.decision_row(
            id, now, user, items, chances, False, group.context, at_random
        )
        return {"decision": id, "items": entries, "estimated": False, "version": rec.version}, row
