"""The context variables that users' code starts with: those that the app set at import, and no others."""

import contextvars
import decimal
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Variables: TypeAlias = Mapping[contextvars.ContextVar[Any], Any]
Loop: TypeAlias = Callable[[contextvars.Context, contextvars.Context | None], bool]


def current_variables() -> Variables:
    return {
        variable: value.copy() if isinstance(value, decimal.Context) else value
        for variable, value in contextvars.copy_context().items()
    }


def context_factory(variables: Variables) -> Callable[[], contextvars.Context]:
    """Each context that the result makes holds these variables, and shares no change with another.

    `decimal` keeps a mutable object in a variable. Left unset, it is made afresh from `DefaultContext` by
    the code that needs it, so only an app that changed it pays for a copy each time.
    """
    base, arithmetic = contextvars.Context(), decimal.DefaultContext
    for variable, value in variables.items():
        if variable.name == "decimal_context":
            arithmetic = value
        else:
            base.run(variable.set, value)
    if _rules(arithmetic) == _rules(decimal.DefaultContext):
        return base.copy

    def with_arithmetic() -> contextvars.Context:
        context = base.copy()
        context.run(decimal.setcontext, arithmetic.copy())
        return context

    return with_arithmetic


def _rules(context: decimal.Context) -> tuple[object, ...]:
    limits = (context.prec, context.Emin, context.Emax, context.clamp)
    return *limits, context.rounding, context.capitals, dict(context.traps)


def run_isolated(new_context: Callable[[], contextvars.Context], loop: Loop) -> None:
    """Runs a loop over pieces of users' code, so that each starts from a context as new.

    Entering a context costs more than a small operation does, so the loop stays in one for as long as it is
    unchanged. It gets that context and what it must equal, and returns True to go on in a new one.
    """
    context = new_context()
    # A change to the `decimal` context's own attributes would not show, so then no two pieces share one.
    unchanged = None if context and decimal.Context in map(type, context.values()) else context.copy()
    while context.run(loop, context, unchanged):
        context = new_context()
