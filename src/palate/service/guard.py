"""What every request passes first: keys, origin and size. It also times them."""

import hmac
import time
from collections.abc import Mapping
from typing import Any

import pydantic_core
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from palate.service.routing import PROBLEMS, QuickRoute, problem, reply
from palate.service.settings import MAX_BODY_BYTES, Settings, is_loopback
from palate.service.statistics import Statistics

_START = "http.response.start"
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]
_KEPT = [_HEADERS[0], (b"cache-control", b"no-cache")]  # a browser need not fetch a library twice


def has_key(headers: Mapping[bytes, bytes], key: str | None) -> bool:
    given = headers.get(b"x-api-key") or headers.get(b"authorization", b"").partition(b" ")[2]
    return key is not None and bool(given) and hmac.compare_digest(given, key.encode())


class Guard:
    def __init__(
        self, app: ASGIApp, routes: list[Any], settings: Settings, statistics: Statistics
    ) -> None:
        self.app, self.settings, self.statistics = app, settings, statistics
        self._direct = {
            (method, route.path): route
            for route in routes
            if isinstance(route, QuickRoute) and route.is_direct
            for method in route.methods or ()
        }

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> tuple[int, str] | None:
        settings, host = self.settings, headers.get(b"host", b"").decode("latin-1")
        # With no key, a name that an attacker's DNS points at this machine must not work.
        if not settings.api_key and not is_loopback(
            host if host.endswith("]") else host.rsplit(":", 1)[0]
        ):
            return 403, "with no API key, the Host header must be a loopback address"
        if not path.startswith(("/v1/", "/metrics")):
            return None
        origin = headers.get(b"origin")
        if (origin and origin.partition(b"://")[2] != headers.get(b"host")) or headers.get(
            b"sec-fetch-site", b"none"
        ) not in (b"same-origin", b"none"):
            return 403, "requests from other sites are refused; call this service from your server"
        if settings.api_key and not (
            has_key(headers, settings.api_key) or has_key(headers, settings.admin_key)
        ):
            is_wrong = headers.get(b"x-api-key") or headers.get(b"authorization")
            fault = "the API key is wrong; send the right one" if is_wrong else "send the API key"
            return 401, f"{fault} as 'Authorization: Bearer KEY'"
        return ("\0" in path and (400, "the path holds a NUL character")) or None

    async def _read(self, headers: dict[bytes, bytes], receive: Receive) -> bytes | tuple[int, str]:
        too_large = 413, f"the body is over {MAX_BODY_BYTES >> 20} MiB"
        if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            return too_large
        parts, size, more = [], 0, True
        while more:
            message = await receive()
            parts.append(message.get("body", b""))
            size, more = size + len(parts[-1]), message.get("more_body", False)
            if size > MAX_BODY_BYTES:
                return too_large
        body = b"".join(parts)
        # Python's own parser lets through text that cannot be stored, and any depth of nesting.
        if b"\\u" in body or not body.isascii() or body.count(b"[") + body.count(b"{") > 100:
            try:
                pydantic_core.from_json(body)
            except ValueError as error:
                return 400, f"body: is not valid JSON: {error}"
        return body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start, headers, path = time.perf_counter(), dict(scope["headers"]), scope["path"]
        body = self._refusal(path, headers) or await self._read(headers, receive)
        scope["status"] = 500
        try:
            if not isinstance(body, bytes):
                response = reply({"error": body[1]}, body[0])
            elif route := self._direct.get((scope["method"], path)):
                # Routing it, and the layers on the way, would take longer than all else here.
                scope["route"], kind = route, headers.get(b"content-type", b"").decode("latin-1")
                try:
                    response = await route.endpoint(route.parse(kind, body))
                except PROBLEMS as error:
                    response = problem(error)
            else:
                return await self._pass_on(scope, body, receive, send)
            scope["status"], all_headers = response.status_code, response.raw_headers + _HEADERS
            await send({"type": _START, "status": response.status_code, "headers": all_headers})
            return await send({"type": "http.response.body", "body": response.body})
        finally:
            name = getattr(scope.get("route"), "name", "other")
            self.statistics.request(name, path, scope["status"], time.perf_counter() - start)

    async def _pass_on(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def answer(message: Message) -> None:
            if message["type"] == _START:
                added = _KEPT if scope["path"].startswith("/libraries/") else _HEADERS
                scope["status"], message["headers"] = (
                    message["status"],
                    [*message["headers"], *added],
                )
            await send(message)

        await self.app(scope, replay, answer)
