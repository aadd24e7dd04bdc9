"""A value of every type, as this directory's files hold it."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

from tests.formats.v1.app import Colour, Right, Values

VALUES = Values(
    flag=True,
    count=-(2**63),
    ratio=0.1,
    text="Zoë 東京",
    data=b"\0\xff",
    amount=Decimal("12.50"),
    id=UUID(int=2**100 + 7),
    day=date(1969, 7, 20),
    at=datetime(2025, 3, 31, 12, 0, 0, 123456, tzinfo=UTC),
    span=timedelta(days=-1, microseconds=5),
    colour=Colour.BLUE,
    rights=Right.READ | Right.WRITE,
    size=3,
    extra={"a": [1, 2.5, None]},
    pair=(1, "one"),
    tags={"b", "a"},
    by_name={"one": 1},
    by_number={7: ["seven"]},
    either=Decimal("1.0"),
)
