"""The bodies of requests and responses."""

import inspect
import re
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, Literal, Self

import pydantic_core
from fastapi import Request
from fastapi.routing import APIRoute
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.responses import Response

from palate.errors import InputError
from palate.recommender.boosts import MAX_BOOSTS
from palate.recommender.rules import MAX_OFFSET
from palate.service.settings import MAX_BATCH, MAX_ID_LENGTH, MAX_IDS, MAX_K, MAX_USERS

Name = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$")
]
Id = Name | int
Ids = Annotated[list[Id], Field(max_length=MAX_IDS, fail_fast=True)]
K = Annotated[int, Field(ge=1, le=MAX_K)]
Vector = Annotated[list[float], Field(fail_fast=True)]
Attributes = dict[Name, Any]
EventId = Annotated[
    Name | None, Field(description="A retry with the same id and content counts once.")
]
SkipUnknown = Annotated[
    bool, Field(description="Leave out unknown items, and list them in the reply.")
]
Repeats = Annotated[
    bool | Literal["only"] | None, Field(description="Whether to offer what a user has had.")
]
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
            return super().get_route_handler()
        shape = parameters["body"].annotation

        async def handle(request: Request) -> Response:
            for guard in self.dependencies:
                await guard.dependency(request)  # type: ignore[misc]
            if not _IS_JSON(request.headers.get("content-type", "")):
                raise InputError("body: send it as JSON, with 'Content-Type: application/json'")
            try:
                body = shape.model_validate_json(await request.body())
            except ValidationError as error:
                raise InputError(_first_fault(error)) from None
            return await self.endpoint(body=body, **request.path_params)

        return handle


def _first_fault(error: ValidationError) -> str:
    if error.error_count() > _MOST_FAULTS:
        return f"body: has {error.error_count():,} fields that are unknown or badly named"
    first = error.errors(include_url=False, include_context=False, include_input=False)[0]
    # A union's branches appear in the location, and are no fields.
    place = [
        part[:100]
        for part in map(str, first["loc"])
        if not part.startswith(("constrained", "list[", "dict["))
        and part not in ("float", "int", "bool")
    ]
    fault = "must be true, false or 'only'" if place == ["repeats"] else first["msg"]
    return f"{'.'.join(place) or 'body'}: {fault}"


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Boost(Body):
    where: Attributes
    by: float = Field(gt=0, description="Multiplies the odds.")


class Rules(Body):
    """The options of a slate, in the library's words."""

    offset: int | None = Field(None, ge=0, le=MAX_OFFSET, description="Makes it a stable page.")
    given: Ids | None = Field(None, description="A cart or a session. Nothing is stored.")
    repeats: Repeats = None
    candidates: Ids | None = None
    exclude: Ids | None = None
    where: Attributes | None = None
    boost: Annotated[list[Boost], Field(max_length=MAX_BOOSTS)] | None = None
    pin: Annotated[list[Id], Field(max_length=MAX_K)] | None = None
    at_most: dict[Name, int] | None = None
    variety: float = Field(0.0, ge=0, le=1)
    skip_unknown: SkipUnknown = False

    def options(self) -> dict[str, Any]:
        """Those that were given. `offset` comes first, where the store looks for it."""
        names = self.model_fields_set & _RULES
        return self.model_dump(include=names, exclude_defaults=True) if names else {}


_RULES = set(Rules.model_fields)


class Recommend(Rules):
    user: Id | None = None
    k: K = 10
    explain: bool = Field(False, description="Add the interaction that lifted each item most.")
    preview: bool = Field(
        False, description="A look that is not logged or randomised, and has no cooldown."
    )


class RecommendBatch(Rules):
    users: list[Id] = Field(max_length=MAX_USERS, fail_fast=True)
    k: K = 10


class Feedback(Body):
    user: Id
    item: Id
    value: float | bool | None = None
    event: Name | None = Field(None, description="Such as view or purchase.")
    skipped: bool = False
    decision: Name | None = None
    time: float | Name | None = Field(
        None, description="ISO 8601, or seconds since 1970. By default, now."
    )
    basket: Id | None = Field(None, description="The order or the session.")
    skip_unknown: SkipUnknown = False
    event_id: EventId = None

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if (self.value is not None) + (self.event is not None) + self.skipped != 1:
            raise ValueError("give exactly one of value, event and skipped")
        return self


class FeedbackBatch(Body):
    events: list[Feedback] = Field(max_length=MAX_BATCH, fail_fast=True)
    skip_unknown: SkipUnknown = False


class Pair(Body):
    user: Id
    item: Id


class Explain(Body):
    user: Id | None = None
    item: Id
    given: Ids | None = None
    k: K = 3


class Trending(Body):
    k: K = 10
    where: Attributes | None = None


class Similar(Trending):
    item: Id


class Search(Trending):
    query: str


class Audience(Body):
    item: Id
    k: int = Field(100, ge=1, le=MAX_USERS)
    repeats: Repeats = None


class Merge(Body):
    visitor: Id
    user: Id


class Refit(Body):
    force: bool = False


class Person(Body):
    attributes: Attributes


class Item(Body):
    item: Id
    attributes: Attributes = {}


class Items(Body):
    items: list[Item] = Field(min_length=1, max_length=MAX_BATCH, fail_fast=True)
    event_id: EventId = None


Context = Vector | dict[str, Any] | None
Contexts = Annotated[list[Context], Field(min_length=1, max_length=MAX_BATCH, fail_fast=True)]


class _AmongArms(Body):
    context: Context = None
    arms: Ids | Annotated[dict[Name, Any], Field(max_length=MAX_IDS)] | None = Field(
        None, description="Ids, or ids with features."
    )


class _Decide(_AmongArms):
    id: Name | None = Field(None, description="Your own name for the decision.")
    user: Id | None = Field(None, description="Gets the same decision for as long as it waits.")


class Predict(_AmongArms):
    contexts: Contexts | None = Field(None, description="A batch, in place of `context`.")

    @model_validator(mode="after")
    def _one_or_a_batch(self) -> Self:
        alone = {"ids", "users"} if self.contexts is None else {"context", "id", "user"}
        if extra := sorted(name for name in alone if getattr(self, name, None) is not None):
            raise ValueError(
                f"{extra[0]} {'needs' if self.contexts is None else 'cannot go with'} contexts"
            )
        return self


class Choose(Predict, _Decide):
    ids: Annotated[list[Name], Field(max_length=MAX_BATCH)] | None = None
    users: Annotated[list[Id | None], Field(max_length=MAX_BATCH)] | None = None


class Rank(_Decide):
    k: K = 3


class OneReward(Body):
    decision: Name
    reward: float | bool
    add: bool = Field(False, description="Add to any reward that the decision has.")
    event_id: Name | None = Field(None, description="Makes a retry count once, with `add` too.")


class Reward(OneReward):
    decision: Name | None = None  # type: ignore[assignment]
    reward: float | bool | None = None  # type: ignore[assignment]
    rewards: Annotated[list[OneReward], Field(max_length=MAX_BATCH, fail_fast=True)] | None = None

    def each(self) -> list[OneReward]:
        if self.rewards is not None and self.model_fields_set == {"rewards"}:
            return self.rewards
        if self.rewards is not None or self.decision is None or self.reward is None:
            raise InputError("give a decision and its reward, or else rewards, a list of those")
        return [self]


class Arm(Body):
    arm: Id
    features: Vector | dict[str, Any] | None = None


class Scored(BaseModel):
    item: Id
    mean: float
    std: float
    propensity: float
    title: str | None = None
    reason: dict[str, Any] | None = None


class Slate(BaseModel):
    decision: str
    items: list[Scored]
    estimated: bool = Field(description="Whether the propensities come from sampling.")
    version: int
    unknown: list[Id] | None = Field(None, description="With skip_unknown.")
    notes: list[str] | None = Field(None, description="On values that no item has.")


class Choice(BaseModel):
    decision: str
    arm: Id
    mean: float
    std: float
    propensity: float
    estimated: bool


class Choices(BaseModel):
    choices: list[Choice]


class Guess(BaseModel):
    arm: Id
    mean: float
    std: float


class Guesses(BaseModel):
    arms: list[Guess]


class GuessesOfEach(BaseModel):
    predictions: list[Guesses]


class Receipt(BaseModel):
    accepted: int
    duplicates: int
    ignored: int | None = Field(None, description="Events such as refunds, if there were any.")
    unknown: list[Id] | None = Field(None, description="With skip_unknown.")


class Problem(BaseModel):
    error: str
