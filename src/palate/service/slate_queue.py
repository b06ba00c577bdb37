"""Plain slates, which are most of a service's work, ranked in groups beside the event loop.

Ranking needs no GIL, so it goes on while the loop reads and answers other requests.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from palate.errors import InputError
from palate.policies import Mixed, Turn
from palate.policies.builtin import is_at_random
from palate.recommender.cooldown import Page
from palate.recommender.stored.served import ServedRecommender
from palate.service.context import Service, to_json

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
            future.set_exception(answer) if isinstance(answer, Exception) else future.set_result(
                answer
            )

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
        service, journal, k = self._service, self._journal, group.k
        policy, label, (picks, reported) = service.policy, rec.labeller(), ranked()
        usual = [policy.usual_chance(picks.shape[1]) if type(policy) is Mixed else 1.0] * k
        best, figures, logged = picks.tolist(), reported[:, :, :k].tolist(), []
        for at, (user, rows, (means, stds)) in enumerate(
            zip(group.users, best, figures, strict=True)
        ):
            if rows[-1] < 0:
                self._answer(user, None)
                continue
            turn, shown, chances = Turn(rec.seed, journal.decision_id(now), 0), picks[at, :k], usual
            if at_random := is_at_random(policy, turn):
                places, chances = policy.drawn_places(picks.shape[1], k, turn)  # type: ignore[attr-defined]
                shown, (means, stds) = picks[at, places], reported[at][:, places].tolist()
                rows = shown.tolist()
            entries = [
                {**item, "mean": mean, "std": std, "propensity": chance}
                for item, mean, std, chance in zip(
                    map(label, rows), means, stds, chances, strict=False
                )
            ]
            id, items = str(turn.key), [entry["item"] for entry in entries]
            journal.cooldown.note(Page(id, user, now, items, shown.tobytes(), rec.version))
            logged.append(
                service.decision_row(id, now, user, items, chances, False, group.context, at_random)
            )
            self._answer(
                user, {"decision": id, "items": entries, "estimated": False, "version": rec.version}
            )
        journal.decisions += logged
        service.statistics.decided(logged, k)
