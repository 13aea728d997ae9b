"""Writes review.schema.json and review.json, as Pydantic makes them."""

import datetime, decimal, enum, json, pathlib, uuid
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field


class Severity(enum.StrEnum):
    low = "low"
    high = "high"


class Place(BaseModel):
    path: str = Field(pattern=r"^[\p{L}\w./-]+$")
    lines: tuple[int, int]


class Patch(BaseModel):
    kind: Literal["patch"]
    diff: str


class Advice(BaseModel):
    kind: Literal["advice"]
    text: str = Field(min_length=1)


class Finding(BaseModel):
    model_config = ConfigDict(extra="forbid")
    severity: Severity
    place: Place | None = None
    fix: Annotated[Patch | Advice, Field(discriminator="kind")]
    related: list["Finding"] = []


class Review(BaseModel):
    id: uuid.UUID
    finished: datetime.datetime
    cost: decimal.Decimal = Field(max_digits=6, decimal_places=2)
    confidence: float = Field(ge=0, le=1)
    tags: set[str]
    findings: list[Finding]


inner = Finding(severity="low", fix=Advice(kind="advice", text="Rename it"))
outer = Finding(severity="high", place=Place(path="src/café.go", lines=(3, 9)), fix=Patch(kind="patch", diff="-a\n+b"), related=[inner])
review = Review(id=uuid.UUID(int=7), finished=datetime.datetime(2030, 1, 31, 18), cost="12.50", confidence=0.9, tags={"auth"}, findings=[outer])
here = pathlib.Path(__file__).parent
(here / "review.schema.json").write_text(json.dumps(Review.model_json_schema(), indent=2) + "\n")
(here / "review.json").write_text(review.model_dump_json() + "\n")
