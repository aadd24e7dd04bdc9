"""A model means what pydantic says on the way in and in what is emitted, and is stored whole."""

import json
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Generic, Literal, TypeVar

import pydantic
import pytest
from pydantic import AliasPath, BaseModel, ConfigDict, Field, RootModel, SecretStr
from pydantic.alias_generators import to_camel

from streamshard import App, Call, Entity, InvalidValue, op
from streamshard.codec import Field as Argument
from streamshard.codec import RecordCodec, ValueCodec, dump_json, parse_json
from streamshard.codec.foreign.json_reader import JSON_READERS
from streamshard.testing import Cluster
from tests.codec.strategies import Published
from tests.codec.test_everyday_types import Colour

T = TypeVar("T")


class Order(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, use_enum_values=True)
    total_cents: int = 0
    colour: Colour | None = None
    tags: list[str] = []

    @pydantic.field_validator("tags", mode="before")
    @classmethod
    def split(cls, given):
        return given.split(",") if isinstance(given, str) else given


class Deep(BaseModel):
    n: int = Field(0, validation_alias=AliasPath("a", 0))


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    at: datetime
    n: int = 0


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    anything: Any = None


class Ids(RootModel[list[int]]): ...


@pydantic.dataclasses.dataclass
class Plain:
    total: int = Field(default=0, alias="Total")


class Login(BaseModel):
    user: str
    password: str = Field(exclude=True)
    card: str = ""
    token: SecretStr = SecretStr("")

    @pydantic.field_serializer("card")
    def mask(self, card: str) -> str:
        return f"*{card[-2:]}"

    @pydantic.computed_field
    @property
    def initial(self) -> str:
        return self.user[0]


LOGIN = Login(user="erika", password="made-up", card="1234", token="invented")
EMITTED = {"user": "erika", "card": "*34", "token": "**********", "initial": "e"}


@pytest.mark.parametrize(
    ("cls", "given"),
    [
        (Order, {"totalCents": "250", "colour": "red", "tags": "a,b", "other": 1}),
        (Order, {"total_cents": 250}),
        (Deep, {"a": [3]}),
        (Strict, {"at": "2025-01-01T00:00:00"}),
        (Strict, {"at": "2025-01-01T00:00:00", "n": "1"}),
        (Strict, {"at": "2025-01-01T00:00:00", "m": 1}),
        (Open, {"anything": [1], "more": 2}),
        (Ids, [1, 2]),
        (Plain, {"Total": 5}),
        (list[Order], [{"totalCents": 1}]),
    ],
    ids=str,
)
def test_a_record_reads_as_pydantic_reads_it(cls, given):
    text = json.dumps(given).encode()
    try:
        expected = pydantic.TypeAdapter(cls).validate_json(text)
    except pydantic.ValidationError:
        with pytest.raises(InvalidValue, match="refused it"):
            JSON_READERS[cls](text)
    else:
        assert JSON_READERS[cls](text) == expected


def test_a_refusal_does_not_repeat_the_input():
    with pytest.raises(InvalidValue, match="user: Field required") as caught:
        JSON_READERS[Login](b'{"password": "made-up"}')
    assert "made-up" not in str(caught.value)


class Cat(BaseModel):
    name: str


class Dog(BaseModel):
    name: str


class Home(BaseModel):
    pet: Cat | Dog
    rent: Decimal = Field(Decimal(0), alias="Rent", json_schema_extra={"was": "price"})
    key: bytes = b""
    ids: Ids = Ids([])
    kind: Literal["flat"] = "flat"


def test_our_own_json_form_reads_back():
    codec = ValueCodec(Home, "Home")
    home = Home(pet=Dog(name="a"), Rent=Decimal("1.50"), key=b"\xff", ids=Ids([1]), kind="flat")
    assert codec.to_json(home)["ids"] == [1]
    assert codec.from_json(codec.to_json(home)) == home
    given = parse_json('{"pet": {"$type": "Cat", "name": "a"}, "price": 12345678901234567890.10}')
    assert str(codec.from_json(given).rent) == "12345678901234567890.10"


class Box(BaseModel, Generic[T]):
    item: T
    by_pair: dict[tuple[int, int], pydantic.IPvAnyAddress] = {}


@dataclass
class Shelf(Generic[T]):
    box: Box[T] | None


def test_a_generic_model_takes_its_type_from_the_hint():
    codec, shelf = ValueCodec(Shelf[int], "Shelf"), Shelf(Box(item=1, by_pair={(1, 2): "::1"}))
    assert codec.copy(shelf) == codec.from_json(codec.to_json(shelf)) == shelf
    with pytest.raises(InvalidValue, match="item: expected int"):
        codec.encode(Shelf(Box(item="a")))


def test_emit_writes_what_the_model_says_at_any_depth():
    assert json.loads(dump_json({"logins": [LOGIN], "ids": Ids([1])})) == {"logins": [EMITTED], "ids": [1]}


def test_arguments_state_and_results_keep_every_field_and_which_were_set():
    app = App("shop", shards=1)

    @app.entity
    class Keeper(Entity):
        pair: tuple[Order, Login] | None = None

        @op
        def keep(self, order: Order, login: Login) -> None:
            self.pair = order, login

        @op
        def tag(self) -> tuple[Order, Login]:
            self.pair[0].tags = []
            return self.pair

    order = Order(colour="red")
    with Cluster(app) as cluster:
        for call in (
            Keeper.keep("k", order, LOGIN),
            Call.named("Keeper", "keep", "k", {"order": order, "login": LOGIN}),
        ):
            cluster.call(call)
            assert cluster.read(Keeper, "k").pair[0].model_dump(exclude_unset=True) == {"colour": "red"}
            cluster.call(Keeper.tag("k"))
            cluster.restart(lose_disks=True)
            kept, login = cluster.read(Keeper, "k").pair
            assert (kept.model_fields_set, type(kept.colour), login) == ({"colour", "tags"}, str, LOGIN)
            assert cluster.call(Keeper.tag("k")) == (kept, LOGIN)


def test_stored_models_load_without_todays_validators_and_a_new_field_is_unset():
    old = pydantic.create_model("M", a=(int, 0), b=(int, 0))
    new = pydantic.create_model("M", c=(int, 0), a=(int, Field(1, gt=0)), b=(int, 0))
    before, after = (RecordCodec("V", [Argument("m", cls)], {}, "V") for cls in (old, new))
    [model] = after.decode(before.encode((old(a=-1),)), Published(before))
    assert (model.a, model.model_fields_set) == (-1, {"a"})
