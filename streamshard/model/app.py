"""An app: a name, a shard count, and everything declared under them."""

import functools
import importlib
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

from streamshard.errors import ConfigurationError, DeclarationError
from streamshard.model.call import Call
from streamshard.model.context import Middleware
from streamshard.model.durations import Duration, declared_ms
from streamshard.model.entity import Entity
from streamshard.model.entity_type import EntityOptions, EntityType, type_of
from streamshard.model.limit import Limit
from streamshard.model.limiter import Limiter
from streamshard.model.names import as_names, check_name, check_topic_name
from streamshard.model.resource import Resource
from streamshard.model.schedules import Schedule, Scheduler
from streamshard.model.source import SourceContext
from streamshard.model.source_type import Source, Start, Time, check_handler, start_of, timing_of
from streamshard.model.sql import KEY, Mirror, Secret, Sink, SqlTable
from streamshard.model.stages import in_stages
from streamshard.model.table import Table
from streamshard.model.user_context import Variables, current_variables
from streamshard.model.workflow import Workflow, WorkflowOptions
from streamshard.wire.topics import LIMITS, SCHEDULES, Topics

E = TypeVar("E", bound=Entity)
P = ParamSpec("P")
R = TypeVar("R")
M = TypeVar("M", bound=Middleware)
H = TypeVar("H", bound=Callable[[SourceContext, Any], None])

MOST_SHARDS = 10_000

AnyType: TypeAlias = EntityType | Workflow[..., Any]


class _WorkflowDecorator(Protocol):
    def __call__(
        self, function: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]], /
    ) -> Workflow[P, R]: ...


@functools.cache
def built_in_type(name: str, role: str) -> EntityType:
    """A class belongs to one entity type, so each role has a subclass."""
    base = {SCHEDULES: Scheduler, LIMITS: Limiter}[name]
    cls = type(base.__name__, (base,), {"__module__": base.__module__})
    return EntityType(cls, {"name": name, "role": role}, is_built_in=True)


class App:
    """
    `shards` is the count at creation. `topics` are outputs to create with the app's own, and `include`
    names modules with more declarations. A message id is remembered for `deduplicate_for`. `dropped` names
    entity types and workflows that are gone for good.
    """

    def __init__(
        self,
        name: str,
        *,
        shards: int = 12,
        topics: Iterable[str] = (),
        include: Iterable[str] = (),
        deduplicate_for: Duration = 24 * 3600,
        dropped: str | Iterable[str] = (),
    ) -> None:
        self.name = check_name(name, "The app's name")
        if type(shards) is not int or not 1 <= shards <= MOST_SHARDS:
            raise DeclarationError(f"shards must be a whole number from 1 to 10,000, not {shards!r}.")
        self.shards = shards
        self.topics = tuple(map(check_topic_name, as_names(topics)))
        self.deduplicate_ms = declared_ms(deduplicate_for, "deduplicate_for")
        self.dropped = as_names(dropped)
        self.entities: dict[str, EntityType] = {}
        self.workflows: dict[str, Workflow[..., Any]] = {}
        self.sources: dict[str, Source] = {}
        self.tables: dict[str, Table[Any]] = {}
        self.schedules: dict[str, Schedule] = {}
        self.limits: dict[str, Limit] = {}
        self.stages: list[str] = []
        """Once prepared, and if it uses event time: its entity types, in the order that time reaches them."""
        self.sql_tables: list[SqlTable] = []
        self.resources: list[Resource[Any]] = []
        self.middlewares: list[Middleware] = []
        self.variables: Variables | None = None
        """The context variables as they stood once the app was imported."""
        self._include = as_names(include)

    def __repr__(self) -> str:
        return f"<App {self.name}>"

    @property
    def types(self) -> dict[str, AnyType]:
        return {**self.entities, **self.workflows}

    @property
    def own_entities(self) -> dict[str, EntityType]:
        """Without the built-in ones."""
        return {name: each for name, each in self.entities.items() if not each.is_built_in}

    @property
    def roles(self) -> list[str]:
        """The roles that have something to host. The default role is the empty string."""
        roles = {declared.role for declared in self.types.values()}
        roles |= {source.role for source in self.sources.values()}
        return sorted(roles or ({""} if self.sql_tables else ()))

    def check_role(self, role: str) -> None:
        if not self.roles:
            raise ConfigurationError(f"{self.name} declares no entity type, workflow or source to run.")
        if role not in self.roles:
            ways = " or ".join(f"with --role {each}" if each else "without --role" for each in self.roles)
            lacking = f"the role {role!r}" if role else "the default role"
            raise ConfigurationError(f"Nothing in {self.name} has {lacking}. Run it {ways}.")

    def sql_tables_of(self, role: str) -> list[SqlTable]:
        return [table for table in self.sql_tables if table.role_among(self.roles) == role]

    @property
    def uses_event_time(self) -> bool:
        operations = (method for each in self.entities.values() for method in each.operations.values())
        return (
            any(source.timing for source in self.sources.values())
            or any(each.window for each in self.entities.values())
            or any(method.policy.ordered for method in operations)
        )

    @property
    def event_roles(self) -> list[str]:
        """The roles whose shards the watermark waits for."""
        timed = (source for source in self.sources.values() if source.timing)
        return sorted({each.role for each in self.entities.values()} | {source.role for source in timed})

    def prepare(self) -> None:
        """Imports the included modules, and raises `DeclarationError` for any mistake in a declaration."""
        for module in self._include:
            try:
                importlib.import_module(module)
            except ModuleNotFoundError as error:
                raise DeclarationError(f"{self.name} includes {module}, but: {error}.") from None
        if self.variables is None:
            self.variables = current_variables()
        for name, is_wanted in ((SCHEDULES, self.schedules), (LIMITS, self.limits)):
            if is_wanted and name not in self.entities:
                self.entities[name] = built_in_type(name, min(self.roles, default=""))
        for declared in self.types.values():
            declared.schemas()
        for method in (m for each in self.entities.values() for m in each.operations.values()):
            self.check_limit(method.policy.limit, method.signature.where)
        for source in self.sources.values():
            source.check()
        for each in self.tables.values():
            _ = each.form
        self.stages = in_stages(self.entities) if self.uses_event_time else []
        for table in self.sql_tables:
            table.check(self.roles)

    def keep_built_ins(self, roles: Mapping[str, str]) -> None:
        """Given the role of each that the cluster has. One that this code does not need has work to end."""
        own: list[AnyType] = [*self.own_entities.values(), *self.workflows.values()]
        hosted = {each.role for each in own} | {source.role for source in self.sources.values()}
        for name, role in roles.items():
            if (ours := self.entities.get(name)) is not None and ours.role == role:
                continue
            if role in hosted:
                self.entities = self.entities | {name: built_in_type(name, role)}
                self.prepare()
            elif ours is not None:
                raise ConfigurationError(
                    f"The {name[1:]} of {self.name} live in the role {role or 'default'}, for which this "
                    "code declares nothing. Keep an entity type or a workflow in that role."
                )

    def check_limit(self, limit: Limit | None, where: str) -> None:
        if limit is not None and self.limits.get(limit.name) != limit:
            raise DeclarationError(f"{where}: {limit.name} is a limit of another app, not of {self.name}.")

    @overload
    def entity(self, cls: type[E], /, **options: Unpack[EntityOptions]) -> type[E]: ...

    @overload
    def entity(self, /, **options: Unpack[EntityOptions]) -> Callable[[type[E]], type[E]]: ...

    def entity(self, cls: type[E] | None = None, /, **options: Unpack[EntityOptions]) -> Any:
        """Makes a subclass of `Entity` an entity type."""

        def declare(cls: type[E]) -> type[E]:
            entity_type = EntityType(cls, options)
            self._claim(entity_type.name, cls)
            self.entities[entity_type.name] = entity_type
            return cls

        return declare if cls is None else declare(cls)

    @overload
    def workflow(
        self,
        function: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
        /,
        **options: Unpack[WorkflowOptions],
    ) -> Workflow[P, R]: ...

    @overload
    def workflow(self, /, **options: Unpack[WorkflowOptions]) -> _WorkflowDecorator: ...

    def workflow(self, function: Any = None, /, **options: Unpack[WorkflowOptions]) -> Any:
        """Makes an `async def`, whose first parameter is a `Context`, a workflow."""

        def declare(function: Callable[..., Coroutine[Any, Any, Any]]) -> Workflow[..., Any]:
            workflow: Workflow[..., Any] = Workflow(function, options)
            self._claim(workflow.name, function)
            self.workflows[workflow.name] = workflow
            return workflow

        return declare if function is None else declare(function)

    def source(
        self,
        topic: str,
        *,
        start: Start,
        role: str | None = None,
        time: Time | None = None,
        lateness: Duration | None = None,
        late: Callable[[SourceContext, Any], None] | None = None,
        idle: Duration | None = None,
    ) -> Callable[[H], H]:
        """Routes the records of another program's topic. `start` applies the first time only.

        `time` is a field's name, a function of the value, or "record". A record that is more than `lateness`
        behind the latest of its partition goes to `late`. A partition that is quiet for `idle`, a minute by
        default, stops holding time back.
        """
        first, timing = start_of(topic, start), timing_of(topic, time, lateness, late, idle)
        if check_topic_name(topic).startswith(f"{self.name}.") and topic.split(".")[1] in self.types:
            raise DeclarationError(f"{topic} is one of {self.name}'s own topics, so it cannot be a source.")

        def declare(handler: H) -> H:
            if topic in self.sources:
                raise DeclarationError(f"The topic {topic} has two sources. Let one function call both.")
            check_handler(handler)
            own_role = check_name(role, "The role") if role else ""
            self.sources[topic] = Source(topic, first, own_role, handler, timing)
            return handler

        return declare

    def table(self, topic: str, value_type: type[R], /) -> Table[R]:
        """Declares another program's compacted topic, to look its values up by key."""
        if check_topic_name(topic) in self.tables:
            raise DeclarationError(f"The topic {topic} is declared as a table twice. Share the one table.")
        table = self.tables[topic] = Table[R](topic, value_type)
        return table

    def mirror(
        self, entity: type[Entity], *, to: str | Secret, table: str, schema: str | None = None
    ) -> None:
        """Keeps a row for each entity of this type, in a PostgreSQL or SQLite database."""
        declared = type_of(entity)
        if self.entities.get(declared.name) is not declared:
            raise DeclarationError(f"{declared.name} is an entity type of another app, not of {self.name}.")
        changelog = Topics(self.name).changelog(declared.name)
        self._add_sql_table(Mirror(to, table, schema, changelog, (KEY,), declared))

    def sink(
        self,
        topic: str,
        row_type: type,
        *,
        to: str | Secret,
        table: str,
        key: str | Iterable[str] = (),
        schema: str | None = None,
        role: str | None = None,
    ) -> None:
        """Writes a topic's records as rows, from its beginning. With no `key`, each record is appended."""
        self._add_sql_table(Sink(to, table, schema, check_topic_name(topic), as_names(key), row_type, role))

    def schedule(
        self,
        name: str,
        cron: str,
        call: Callable[[datetime], Call[Any] | None],
        *,
        tz: str | ZoneInfo | None = None,
        catch_up: bool = False,
    ) -> None:
        """Sends what `call` returns for each due time, once for the whole cluster.

        After an outage the latest missed run is made, or all of them with `catch_up`.
        """
        schedule = Schedule.declared(name, cron, call, tz, catch_up)
        if self.schedules.setdefault(name, schedule) is not schedule:
            raise DeclarationError(f"{self.name} has two schedules named {name}.")

    def limit(
        self,
        name: str,
        *,
        rate: int | None = None,
        per: Duration | None = None,
        concurrency: int | None = None,
    ) -> Limit:
        """In the whole cluster, at most `rate` attempts start in any `per`, and `concurrency` run at once."""
        limit = Limit.declared(name, rate, per, concurrency)
        if self.limits.setdefault(name, limit) is not limit:
            raise DeclarationError(f"{self.name} has two limits named {name}. Share the one limit.")
        return limit

    def resource(self, generator: Callable[[], Iterator[R] | AsyncIterator[R]], /) -> Resource[R]:
        """Declares something that each region opens once, and closes at exit."""
        resource: Resource[R] = Resource(generator)
        self.resources.append(resource)
        return resource

    def middleware(self, generator: M, /) -> M:
        """Wraps every operation. The first one declared is the outermost."""
        if not inspect.isgeneratorfunction(generator):
            raise DeclarationError(
                f"The middleware {generator!r} must be a plain generator: write `return (yield)` "
                "where the operation runs."
            )
        self.middlewares.append(generator)
        return generator

    def _add_sql_table(self, new: SqlTable) -> None:
        for other in self.sql_tables:
            new.check_beside(other)
        self.sql_tables.append(new)

    def _claim(self, name: str, declared: Any) -> None:
        if name in self.entities or name in self.workflows:
            raise DeclarationError(
                f"{self.name} has two types named {name}; the second is "
                f"{declared.__module__}.{declared.__qualname__}. Pass name= to one of them."
            )
