"""The bodies of replies. They describe the API; routes do not validate what they have just computed."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from palate.reports.results import Figure

Id = Annotated[str | int, Field(examples=[7])]
Mean = Annotated[
    float,
    Field(description="The chance of a like, or the expected rating or reward.", examples=[0.41]),
]
Std = Annotated[float, Field(description="The standard deviation of the mean.", examples=[0.12])]
Propensity = Annotated[
    float, Field(description="The chance that it had of being shown here.", examples=[0.95])
]
Decision = Annotated[
    str,
    Field(description="Send it back with the feedback.", examples=["01a3f5c2e9b07d41c8aa52f30e"]),
]
Estimated = Annotated[bool, Field(description="Whether propensities come from sampling.")]
Version = Annotated[
    int, Field(description="The model's, which rises with each refit.", examples=[1])
]
Unknown = Annotated[list[Id] | None, Field(description="With skip_unknown: the items left out.")]
Notes = Annotated[list[str] | None, Field(description="On values in a condition that no item has.")]


class Problem(BaseModel):
    error: str = Field(description="The cause, and the field if there is one.")


class Receipt(BaseModel):
    accepted: int = Field(examples=[1])
    duplicates: int = Field(description="Retries, which counted before.")
    ignored: int | None = Field(None, description="Events such as refunds, if there were any.")
    unknown: Unknown = None


class Health(BaseModel):
    status: Literal["ok"]
    version: Version


class Erased(BaseModel):
    erased: int = Field(
        description="How many ids: the user's own, and its aliases. 0 if nothing was known of them.",
        examples=[1],
    )


# A recommender's


class Named(BaseModel):
    item: Id
    title: str | None = Field(None, examples=["The Silent Orbit"])


class Described(Named):
    attributes: dict[str, Any] = Field(examples=[{"genre": "Sci-fi"}])


class Reason(Named):
    value: float | None = Field(description="What the user gave this item.")
    effect: float | None = Field(description="How much higher the explained mean is for it.")
    text: str = Field(examples=["liked by people who liked The Silent Orbit"])


class Reasons(BaseModel):
    reasons: list[Reason]


class Scored(Named):
    mean: Mean
    std: Std
    propensity: Propensity
    reason: Reason | None = Field(None, description="With explain.")


class Slate(BaseModel):
    decision: Decision
    items: list[Scored]
    estimated: Estimated
    version: Version
    unknown: Unknown = None
    notes: Notes = None


class UsersSlate(BaseModel):
    user: Id
    items: list[Scored]


class Slates(BaseModel):
    slates: list[UsersSlate]
    version: Version
    unknown: Unknown = None
    notes: Notes = None


class Popular(Named):
    score: float = Field(description="The users who like it, faded by how long ago they did.")


class Found(BaseModel):
    items: list[Popular]
    notes: Notes = None


class Alike(Named):
    similarity: float
    reason: str


class Similar(BaseModel):
    items: list[Alike]


class Member(BaseModel):
    user: Id
    mean: Mean
    std: Std


class Audience(BaseModel):
    users: list[Member]


class Users(BaseModel):
    users: list[Id]
    total: int


class Interaction(Named):
    value: float | None = Field(description="Null if it was skipped, or taken up with no rating.")
    kind: Literal["taken", "browsed", "skipped"]
    skipped: bool
    liked: bool
    time: float


class History(BaseModel):
    user: str
    feedback: list[Interaction]
    missed: list[Id] = Field(description="Items that were passed over.")


# A bandit's


class Guess(BaseModel):
    arm: Id
    mean: Mean
    std: Std


class Guesses(BaseModel):
    arms: list[Guess]


class GuessesOfEach(BaseModel):
    predictions: list[Guesses]


class Choice(Guess):
    decision: Decision
    propensity: Propensity
    estimated: Estimated


class Choices(BaseModel):
    choices: list[Choice]


# The status and the report


class Refitted(BaseModel):
    swapped: bool = Field(description="Whether the new model took the old one's place.")
    outcome: str = Field(examples=["swapped in"])
    version: Version
    time: float


class NewItem(Named):
    answers: int = Field(description="The users whom it has learned from.")
    mean: Mean
    std: Std


class Status(BaseModel):
    kind: Literal["recommender", "bandit"]
    version: Version
    events: int = Field(description="The number of the latest stored event.")
    policy: str
    last_refit: dict[str, Any] = Field(description="This process's, or empty.")
    bucket_seconds: int
    buckets: list[dict[str, float]] = Field(description="This process's counts, for an hour.")
    latency_ms: dict[str, float | None] = Field(description="Of this process's latest decisions.")
    objective: Literal["like", "rating"] | None = Field(None, description="A recommender's.")
    scale: dict[str, Any] | None = Field(None, description="What a recommender's values mean.")
    new_count: int | None = Field(None, description="A recommender's items that are still cold.")
    new_items: list[NewItem] | None = Field(None, description="The ten with most answers.")
    arms: list[Id] | None = Field(None, description="A bandit's, up to 1,000.")
    waiting: int | None = Field(None, description="A bandit's decisions with no reward yet.")
    lapsed: int | None = Field(None, description="Those that got none within their wait.")


class Earned(BaseModel):
    decisions: int
    reward: float | None = Field(description="The mean over decisions whose outcome is known.")
    low: float | None = Field(description="The 95% interval's lower end.")
    high: float | None = Field(description="The 95% interval's upper end.")


class ItemEarned(Earned, Named):
    """Its decisions are the slates that showed it."""


class ArmEarned(Earned):
    arm: Id


class Period(Earned):
    """The reward is that of its decisions, whenever it came."""

    start: int = Field(description="In seconds since 1970.")
    rewarded: int = Field(description="The decisions that have had any reward or rating.")
    policy: Earned
    random: Earned
    exploring: float | None
    failed: int
    refused: int


class Control(Earned):
    """The random share has few decisions, so several periods' are pooled."""

    start: int
    end: int


class Report(Period):
    window: str
    seconds: int = Field(description="The length of a period.")
    policy: Earned = Field(description="All but the random share.")
    random: Earned = Field(description="The decisions that were drawn at random.")
    gain: Figure | None = Field(description="The policy's reward less the random share's.")
    exploring: float | None = Field(
        description="The share of slots that were random, new, or had at most an even chance."
    )
    failed: int = Field(description="Requests that got a status of 500 or more.")
    refused: int = Field(description="Requests that got a status from 400 to 499.")
    periods: list[Period]
    control: list[Control]
    refits: list[Refitted] = Field(description="The latest 20 in the window.")
    latest_decision: float | None = Field(description="Its time, in or out of the window.")
    stale_since: float | None = Field(description="Null, or the time after which counts are short.")
    problem: str | None = Field(description="Why the store takes no writes, if it does not.")


class RecommenderReport(Report):
    items: list[ItemEarned] = Field(description="The k with most likes.")
    shown: int = Field(description="How many different items were shown.")
    offered: int = Field(description="How many are on offer.")


class BanditReport(Report):
    arms: list[ArmEarned] = Field(description="The k with most decisions.")
    waiting: int = Field(description="Decisions whose reward may still come.")
