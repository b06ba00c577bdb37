"""What `/openapi.json` says beyond the routes' own shapes: keys, limits and errors."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

import palate
from palate.service.replies import Problem
from palate.service.settings import MAX_BATCH, MAX_BODY_BYTES, MAX_ID_LENGTH, MAX_IDS, MAX_K

_INTRODUCTION = f"""Bodies are JSON both ways, with `Content-Type: application/json`.
An id is text or a whole number, and `7` and `"7"` are one id. An error is `{{"error": …}}`.

**Keys.** If the service was started with `PALATE_API_KEY`, send that as `Authorization: Bearer KEY`,
or as `X-API-Key`. Admin routes take `PALATE_ADMIN_KEY` in its place, and are closed until that is set.
Here, give either under *Authorize*. What you send from this page is stored like any other request.

**Limits.** A body may have {MAX_BODY_BYTES >> 20} MiB, a batch {MAX_BATCH:,} entries, a list of ids {MAX_IDS:,},
and an id {MAX_ID_LENGTH} characters. A slate may have {MAX_K} items.
"""
_TAGS = {
    "deciding": "What to show.",
    "feedback": "What came of it. A reply comes once the event is durable.",
    "lookups": "These store nothing.",
    "monitoring": "Earnings and health.",
    "admin": "These need the admin key.",
}
_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "The API key, or the admin key."},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}
_PROBLEMS = {
    400: "The body is not valid JSON.",
    401: "The key is missing or wrong.",
    403: "The route needs the admin key, or the request came from another site.",
    410: "The reward came after its decision's wait.",
    413: "The body is too large.",
    422: "The request is refused, and nothing was stored.",
    503: "The store is unavailable. Retry, with the same event_id or id.",
}


def problems(*statuses: int) -> Any:
    return {status: {"model": Problem, "description": _PROBLEMS[status]} for status in statuses}


def specification(app: FastAPI) -> dict[str, Any]:
    found = get_openapi(
        title="Palate",
        version=palate.__version__,
        description=_INTRODUCTION,
        routes=app.routes,
        tags=[{"name": name, "description": text} for name, text in _TAGS.items()],
        separate_input_output_schemas=False,
    )
    found["components"]["securitySchemes"] = _SCHEMES
    found["security"] = [{name: []} for name in _SCHEMES]
    for path, methods in found["paths"].items():
        for route in methods.values():
            route["summary"] = route["description"].split(". ")[0].rstrip(".").replace("`", "")
            impossible = [] if "requestBody" in route else ["400", "413"]
            if path == "/health":
                route["security"], impossible = [], [*impossible, "401", "422"]
            for status in impossible:
                del route["responses"][status]
    return found
