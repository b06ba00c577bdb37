"""From a request's bytes to its body, and from a reply's content to bytes."""

import inspect
import re
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import pydantic_core
from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.responses import Response

from palate.errors import InputError, LateReward
from palate.store.backends import Unavailable

PROBLEMS = InputError, Unavailable, HTTPException, RequestValidationError
_IS_JSON = re.compile(r"(?i)application/([^;]*\+)?json\s*(;|$)").match
_MOST_FAULTS = 1000  # that are worth listing to find the first


class AnyText(PathConvertor):
    regex = r"[\s\S]*"  # Starlette's own stops at a newline


register_url_convertor("id", AnyText())


def reply(content: Any, status: int = 200) -> Response:
    """Skips FastAPI's second validation of what was just computed, which costs more than computing it."""
    return Response(
        pydantic_core.to_json(content, inf_nan_mode="null"), status, media_type="application/json"
    )


class QuickRoute(APIRoute):
    """Parses a body straight from its bytes. FastAPI's general path costs more than a slate."""

    shape: Any = None  # of its body

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        general = super().get_route_handler()
        if body := inspect.signature(self.endpoint).parameters.get("body"):
            self.shape = body.annotation

        async def handle(request: Request) -> Response:
            kind = request.headers.get("content-type", "")
            if not self.shape:
                if self.body_field and await request.body():
                    _check_is_json(kind)
                return await general(request)
            for guard in self.dependencies:
                await guard.dependency(request)  # type: ignore[misc]
            body = self.parse(kind, await request.body())
            return await self.endpoint(body=body, **request.path_params)

        return handle

    @property
    def is_direct(self) -> bool:
        """Whether its endpoint needs nothing of a request but the body."""
        return bool(self.shape and not self.dependencies and not self.param_convertors)

    def parse(self, content_type: str, body: bytes) -> Any:
        _check_is_json(content_type)
        try:
            return self.shape.model_validate_json(body)
        except ValidationError as error:
            raise InputError(_first_fault(error)) from None


def problem(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = reply({"error": error.detail}, error.status_code)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, Unavailable):
        response = reply({"error": "the store is unavailable; retry the same request"}, 503)
        response.headers["retry-after"] = "1"
        return response
    if isinstance(error, RequestValidationError):
        return reply({"error": _worded(error.errors()[0])}, 422)
    return reply({"error": str(error)}, 410 if isinstance(error, LateReward) else 422)


def _check_is_json(content_type: str) -> None:
    if not _IS_JSON(content_type):
        raise InputError(
            f"body: its Content-Type is {content_type[:100] or 'missing'}, and must be "
            "application/json; with curl, pass --json in place of -d"
        )


def _first_fault(error: ValidationError) -> str:
    if error.error_count() > _MOST_FAULTS:
        return f"body: has {error.error_count():,} fields that are unknown or badly named"
    return _worded(error.errors(include_url=False, include_context=False, include_input=False)[0])


def _worded(first: Mapping[str, Any]) -> str:
    """One of Pydantic's errors."""
    # A union's branches appear in the location, and are no fields.
    place = [
        part[:100]
        for part in map(str, first["loc"])
        if not part.startswith(("constrained", "list[", "dict["))
        and part not in ("float", "int", "bool")
    ]
    fault = "must be true, false or 'only'" if place == ["repeats"] else first["msg"]
    return f"{'.'.join(place) or 'body'}: {fault}"
