"""From a request's bytes to its body, and from a reply's content to bytes."""

import inspect
import re
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import pydantic_core
from fastapi import Request
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.responses import Response

from palate.errors import InputError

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
    """Parses a body straight from its bytes. FastAPI's general path costs as much as a slate."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        parameters = inspect.signature(self.endpoint).parameters
        if "body" not in parameters:
            general = super().get_route_handler()

            async def checked(request: Request) -> Response:
                if self.body_field and await request.body():
                    _check_is_json(request)
                return await general(request)

            return checked
        shape = parameters["body"].annotation

        async def handle(request: Request) -> Response:
            for guard in self.dependencies:
                await guard.dependency(request)  # type: ignore[misc]
            _check_is_json(request)
            try:
                body = shape.model_validate_json(await request.body())
            except ValidationError as error:
                raise InputError(_first_fault(error)) from None
            return await self.endpoint(body=body, **request.path_params)

        return handle


def _check_is_json(request: Request) -> None:
    if not _IS_JSON(kind := request.headers.get("content-type", "")):
        raise InputError(
            f"body: its Content-Type is {kind[:100] or 'missing'}, and must be application/json; "
            "with curl, pass --json in place of -d"
        )


def _first_fault(error: ValidationError) -> str:
    if error.error_count() > _MOST_FAULTS:
        return f"body: has {error.error_count():,} fields that are unknown or badly named"
    return worded(error.errors(include_url=False, include_context=False, include_input=False)[0])


def worded(first: Mapping[str, Any]) -> str:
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
