"""An entity class as the engine uses it: its options, its operations and its codecs."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, TypedDict

from streamshard.codec import MessageDecoder, Schema, StateCodec
from streamshard.errors import DeclarationError
from streamshard.model.call import call_builder
from streamshard.model.class_attributes import check_record_classes
from streamshard.model.collections.fields import CollectionDeclaration
from streamshard.model.collections.state import CollectionsCodec
from streamshard.model.durations import Duration, declared_ms
from streamshard.model.entity import HOOKS, RESERVED, Entity, fields_of
from streamshard.model.names import as_names, check_name, check_type_name
from streamshard.model.operation import TYPE_ATTRIBUTE, Operation, Policy, op
from streamshard.model.signature import Signature, is_async, refuse_unrun
from streamshard.model.windows import Session, Windowing
from streamshard.wire import windows

Migration: TypeAlias = Callable[[dict[str, Any], int], dict[str, Any]]


class EntityOptions(TypedDict, total=False):
    name: str
    idle_timeout: Duration | None
    """None keeps it in memory until it is evicted."""
    remember: bool
    ttl: Duration | None
    role: str | None
    dropped: str | Iterable[str]
    """Fields, operations and their arguments (`operation.argument`) that are gone for good."""
    version: int
    migrate: Migration | None
    window: Windowing | None
    """The entity exists once for each key and window."""


@dataclass(frozen=True, slots=True, eq=False)
class Method:
    """An operation of one entity type."""

    signature: Signature
    policy: Policy


class EntityType:
    kind = "entity"

    def __init__(self, cls: type[Entity], options: EntityOptions, *, is_built_in: bool = False) -> None:
        _check_class(cls, options)
        where = cls.__name__
        self.cls = cls
        self.is_built_in = is_built_in
        name = options.get("name", cls.__name__)
        self.name = name if is_built_in else check_type_name(name)
        self.role = check_name(role, f"{where}: the role") if (role := options.get("role")) else ""
        self.remember = options.get("remember", False)
        idle, ttl = options.get("idle_timeout", 120), options.get("ttl")
        self.idle_ms = None if idle is None else declared_ms(idle, f"{where}: idle_timeout")
        self.ttl_ms = None if ttl is None else declared_ms(ttl, f"{where}: ttl")
        self.dropped = as_names(options.get("dropped"))
        self.version = options.get("version", 1)
        self.migrate = options.get("migrate")
        if type(self.version) is not int or self.version < 1:
            raise DeclarationError(f"{where}: version must be 1 or more, not {self.version!r}.")
        self.hooks = frozenset(hook for hook in HOOKS if getattr(cls, hook) is not getattr(Entity, hook))
        self.window = options.get("window")
        if not isinstance(self.window, Windowing | None):
            raise DeclarationError(f"{where}: window must be a Tumbling, a Hopping or a Session.")
        self.operations = self._find_operations()
        self.close = None if self.window is None else self._closing()
        is_ordered = any(method.policy.ordered for method in self.operations.values())
        self.orders_events = is_ordered or isinstance(self.window, Session)
        self.call_builders = {name: call_builder(m.signature) for name, m in self.operations.items()}
        setattr(cls, TYPE_ATTRIBUTE, self)

    @cached_property
    def state(self) -> StateCodec:
        fields = fields_of(self.cls)
        has_collections = any(isinstance(field, CollectionDeclaration) for field in fields)
        codec = (CollectionsCodec if has_collections else StateCodec)(
            self.cls,
            self.name,
            fields,
            version=self.version,
            dropped=self.dropped,
            migrate=self.migrate,
            about=None if self.window is None else {"window": repr(self.window)},
        )
        check_record_classes(codec.shape)
        return codec

    @cached_property
    def by_any_name(self) -> dict[str, Method]:
        """Operations by their names and their former names."""
        methods = dict(self.operations)
        for method in self.operations.values():
            for name in method.policy.was:
                if methods.setdefault(name, method) is not method:
                    raise DeclarationError(f"{method.signature.where} was {name!r}, which is still in use.")
        return methods

    @cached_property
    def decoder(self) -> MessageDecoder[Method]:
        operations = {name: (m.signature.arguments, m) for name, m in self.by_any_name.items()}
        return MessageDecoder(operations, self.name)

    def schemas(self) -> list[Schema]:
        """Every schema that this type writes. Finding them checks the whole declaration."""
        schemas = [self.state.schema, *(each.items.schema for each in self.state.collections.values())]
        for method in self.by_any_name.values():
            schemas += [method.signature.arguments.schema, method.signature.result.schema]
        return schemas

    def address(self, key: bytes) -> bytes:
        """What messages name, given the key that an entity is stored under."""
        return key if self.window is None else key[: -windows.SUFFIX_BYTES]

    def _closing(self) -> Method:
        """The operation that the watermark sends to each window: `on_close`, and then the deletion."""
        declared = self.operations.pop(windows.CLOSE, None)
        hook = (
            declared.signature.function if declared else getattr(self.cls, windows.CLOSE, lambda self: None)
        )
        if not inspect.isfunction(hook) or len(inspect.signature(hook).parameters) != 1:
            raise DeclarationError(f"{self.name}.on_close must be a method that takes only self.")

        def on_close(entity: Entity) -> None:
            refuse_unrun(hook(entity), f"{self.name}.on_close")
            entity.ctx.delete()

        async def on_close_async(entity: Entity) -> None:
            await hook(entity)
            entity.ctx.delete()

        function: Any = on_close_async if is_async(hook) else on_close
        policy = declared.policy if declared else op(function).policy
        method = self.operations[windows.CLOSE] = Method(
            Signature(function, self.name, windows.CLOSE), policy
        )
        return method

    def _find_operations(self) -> dict[str, Method]:
        members: dict[str, Any] = {}
        for base in reversed(self.cls.__mro__):
            members.update(vars(base))
        methods = {}
        for name, member in members.items():
            if isinstance(member, Operation):
                if name in RESERVED:
                    raise DeclarationError(
                        f"{self.name}.{name}: that name is reserved. Rename the operation."
                    )
                former = member.policy.former_arguments
                paths = (path.partition(".") for path in self.dropped)
                more = [rest for first, _, rest in paths if rest and first in (name, *member.policy.was)]
                former = replace(former, dropped=tuple(dict.fromkeys((*former.dropped, *more))))
                methods[name] = Method(
                    Signature(member.function, self.name, name, former, self.cls), member.policy
                )
        return methods


def type_of(cls: type) -> EntityType:
    entity_type = vars(cls).get(TYPE_ATTRIBUTE) if isinstance(cls, type) else None
    if not isinstance(entity_type, EntityType):
        raise DeclarationError(f"{cls!r} is not an entity type. Add @app.entity to its class.")
    return entity_type


def _check_class(cls: type[Entity], options: EntityOptions) -> None:
    if not isinstance(cls, type) or not issubclass(cls, Entity):
        raise DeclarationError(f"@app.entity goes on a subclass of streamshard.Entity, not on {cls!r}.")
    where = cls.__name__
    if unknown := sorted(options.keys() - EntityOptions.__annotations__.keys()):
        known = ", ".join(EntityOptions.__annotations__)
        raise DeclarationError(f"{where}: @app.entity has no option {unknown[0]}. It has {known}.")
    if cls.__init__ is not Entity.__init__:
        raise DeclarationError(
            f"{where} has an __init__, which would never run. Remove it (or @dataclass), "
            "give the fields defaults, and use on_start for the rest."
        )
    if hasattr(cls, "ctx"):
        raise DeclarationError(f"{where}.ctx: the name ctx is reserved. Rename it.")
    for hook in HOOKS:
        member = inspect.getattr_static(cls, hook)
        if inspect.isfunction(member) and is_async(member) != (hook == "background"):
            form = "an async def" if hook == "background" else "a plain def; await things in background"
            raise DeclarationError(f"{where}.{hook} must be {form}.")
