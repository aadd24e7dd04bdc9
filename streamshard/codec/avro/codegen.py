"""Collects generated functions and compiles them.

Source is built from type hints only. Users' text enters it through `repr`, and objects through `constant`.
"""

from collections import deque
from collections.abc import Iterable
from datetime import UTC
from typing import Any

from streamshard.codec.avro import binary
from streamshard.codec.json import text as jsontext
from streamshard.codec.types import containers, faults, scalars, sets, shapes

Lines = list[str]

_RUNTIME: dict[str, Any] = {
    "Fault": faults.Fault,
    "wrong": faults.wrong,
    "too_deep": faults.too_deep,
    "unreadable": faults.unreadable,
    "EMPTY_BYTEARRAY": bytearray(),
    "SMALL_LONGS": binary.SMALL_LONGS,
    "ONE_BYTE_LONGS": binary.ONE_BYTE_LONGS,
    "long_bytes": binary.long_bytes,
    "pack_double": binary.DOUBLE.pack,
    "read_long": binary.read_long,
    "read_size": binary.read_size,
    "read_count": binary.read_count,
    "read_bool": binary.read_bool,
    "read_double": binary.read_double,
    "read_index": binary.read_index,
    "check_end": binary.check_end,
    "check_int": scalars.check_int,
    "check_float": scalars.check_float,
    "check_str": scalars.check_str,
    "not_unicode": scalars.not_unicode,
    "json_to_avro": jsontext.json_to_avro,
    "json_from_avro": jsontext.json_from_avro,
    "ordered": sets.ordered,
    "StableSet": sets.StableSet,
    "StableFrozenSet": sets.StableFrozenSet,
    "rebuild": shapes.rebuild,
    "unset_bits": shapes.unset_bits,
    "unset_names": shapes.unset_names,
    "ABSENT": scalars.ABSENT,
    "UTC": UTC,
    "deque": deque,
    "make_dict": containers.make_dict,
    "check_mapping": containers.check_mapping,
    "new_object": object.__new__,
    "set_attribute": object.__setattr__,
}


def indent(lines: Iterable[str]) -> Lines:
    return [f"    {line}" for line in lines] or ["    pass"]


def attempt(body: Lines, caught: str, handler: str) -> Lines:
    return ["try:", *indent(body), f"except {caught}:", f"    {handler}"]


def under(body: Lines, step: str) -> Lines:
    """Adds a step to the path of any fault in the body."""
    return attempt(body, "Fault as fault", f"raise fault.under({step!r})")


def as_tuple(names: Iterable[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"


class CodeBuilder:
    def __init__(self, where: str) -> None:
        self.where = where
        self._namespace = dict(_RUNTIME)
        self._pending: Lines = []
        self._count = 0

    def name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}_{self._count}"

    def constant(self, value: object) -> str:
        name = self.name("constant")
        self._namespace[name] = value
        return name

    def define(self, name: str, parameters: str, body: Lines) -> None:
        self._pending += [f"def {name}({parameters}):", *indent(body)]

    def function(self, stem: str, parameters: str, body: Lines) -> Any:
        """Compiles a function, with all that were defined for it."""
        name = self.name(stem)
        self.define(name, parameters, body)
        text, self._pending = "\n".join(self._pending), []
        exec(compile(text, f"<streamshard codec of {self.where!r}>", "exec"), self._namespace)
        return self._namespace[name]
