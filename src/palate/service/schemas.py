"""The bodies of requests."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from palate.errors import InputError
from palate.recommender.boosts import MAX_BOOSTS
from palate.recommender.rules import MAX_OFFSET
from palate.service.settings import MAX_BATCH, MAX_ID_LENGTH, MAX_IDS, MAX_K, MAX_USERS

Name = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$")
]
Id = Name | int
Ids = Annotated[list[Id], Field(max_length=MAX_IDS, fail_fast=True)]
K = Annotated[int, Field(ge=1, le=MAX_K, description="How many, at most.")]
Vector = Annotated[list[float], Field(fail_fast=True)]
Attributes = dict[Name, Any]
Where = Annotated[
    Attributes | None,
    Field(
        description='Conditions on attributes, such as {"genre": "Horror", "price": {"max": 20}}.'
    ),
]
EventId = Annotated[
    Name | None, Field(description="A retry with the same id and content counts once.")
]
SkipUnknown = Annotated[
    bool, Field(description="Leave out unknown items, and list them in the reply.")
]
Repeats = Annotated[
    bool | Literal["only"] | None, Field(description="Whether to offer what a user has had.")
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def _example(**body: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [body]})


class Boost(Body):
    where: Attributes
    by: float = Field(gt=0, description="Multiplies the odds.")


class Rules(Body):
    """The options of a slate, in the library's words."""

    offset: int | None = Field(None, ge=0, le=MAX_OFFSET, description="Makes it a stable page.")
    given: Ids | None = Field(None, description="A cart or a session. Nothing is stored.")
    repeats: Repeats = None
    candidates: Ids | None = Field(None, description="Choose among these alone.")
    exclude: Ids | None = Field(None, description="Leave these out.")
    where: Where = None
    boost: Annotated[list[Boost], Field(max_length=MAX_BOOSTS)] | None = None
    pin: Annotated[list[Id], Field(max_length=MAX_K)] | None = Field(
        None, description="Put these first."
    )
    at_most: dict[Name, int] | None = Field(
        None, description="By attribute, how many items may share a value."
    )
    variety: float = Field(0.0, ge=0, le=1, description="Trades rank for items unlike those above.")
    skip_unknown: SkipUnknown = False

    def options(self) -> dict[str, Any]:
        """Those that were given. `offset` comes first, where the store looks for it."""
        names = self.model_fields_set & _RULES
        return self.model_dump(include=names, exclude_defaults=True) if names else {}


_RULES = set(Rules.model_fields)


class Recommend(Rules):
    model_config = _example(user="ana", k=5)
    user: Id | None = None
    k: K = 10
    explain: bool = Field(False, description="Add the interaction that lifted each item most.")
    preview: bool = Field(
        False, description="A look that is not logged or randomised, and has no cooldown."
    )


class RecommendBatch(Rules):
    model_config = _example(users=["ana", "bo"], k=3)
    users: list[Id] = Field(max_length=MAX_USERS, fail_fast=True)
    k: K = 10


class Feedback(Body):
    """Give exactly one of value, event and skipped."""

    model_config = _example(user="ana", item=7, value=5, event_id="order-81")
    user: Id
    item: Id
    value: float | bool | None = Field(None, description="On the scale of the model's log.")
    event: Name | None = Field(None, description="Such as view or purchase.")
    skipped: bool = Field(False, description="The user saw it, and does not want it.")
    decision: Name | None = Field(
        None, description="The slate that it answers. By default, the latest."
    )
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
    model_config = _example(events=[{"user": "ana", "item": 7, "event": "view"}])
    events: list[Feedback] = Field(max_length=MAX_BATCH, fail_fast=True)
    skip_unknown: SkipUnknown = False


class Pair(Body):
    model_config = _example(user="ana", item=7)
    user: Id
    item: Id


class Explain(Body):
    model_config = _example(user="ana", item=8)
    user: Id | None = None
    item: Id
    given: Ids | None = None
    k: K = 3


class Trending(Body):
    model_config = _example(k=5)
    k: K = 10
    where: Where = None


class Similar(Trending):
    model_config = _example(item=7, k=5)
    item: Id


class Search(Trending):
    model_config = _example(query="silent or")
    query: str


class Audience(Body):
    model_config = _example(item=7, k=5)
    item: Id
    k: int = Field(100, ge=1, le=MAX_USERS)
    repeats: Repeats = None


class Merge(Body):
    model_config = _example(visitor="cookie-93", user="ana")
    visitor: Id
    user: Id


class Refit(Body):
    model_config = _example(force=False)
    force: bool = Field(False, description="Swap the new model in without a trial.")


class Person(Body):
    model_config = _example(attributes={"country": "PT"})
    attributes: Attributes


class Item(Body):
    item: Id
    attributes: Attributes = {}


class Items(Body):
    model_config = _example(items=[{"item": "sku-1", "attributes": {"title": "The Tenth Moon"}}])
    items: list[Item] = Field(min_length=1, max_length=MAX_BATCH, fail_fast=True)
    event_id: EventId = None


Context = Vector | dict[str, Any] | None
Contexts = Annotated[list[Context], Field(min_length=1, max_length=MAX_BATCH, fail_fast=True)]


class _AmongArms(Body):
    context: Context = Field(None, description="Named features, or a list of numbers.")
    arms: Ids | Annotated[dict[Name, Any], Field(max_length=MAX_IDS)] | None = Field(
        None, description="Ids, or ids with features."
    )


class _Decide(_AmongArms):
    id: Name | None = Field(None, description="Your own name for the decision.")
    user: Id | None = Field(None, description="Gets the same decision for as long as it waits.")


class Predict(_AmongArms):
    model_config = _example(context={"device": "phone", "hour": 21})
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
    model_config = _example(context={"device": "phone", "hour": 21}, id="visit-93")
    ids: Annotated[list[Name], Field(max_length=MAX_BATCH)] | None = None
    users: Annotated[list[Id | None], Field(max_length=MAX_BATCH)] | None = None


class Rank(_Decide):
    model_config = _example(context={"device": "phone", "hour": 21}, k=2)
    k: K = 3


class OneReward(Body):
    decision: Name
    reward: float | bool
    add: bool = Field(False, description="Add to any reward that the decision has.")
    event_id: Name | None = Field(None, description="Makes a retry count once, with `add` too.")


class Reward(OneReward):
    model_config = _example(decision="visit-93", reward=1)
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
    model_config = _example(arm="video")
    arm: Id
    features: Vector | dict[str, Any] | None = None
