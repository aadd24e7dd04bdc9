"""Finds the `App` that a command's argument names."""

import importlib
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

import streamshard
from streamshard.cli.common.green_threads import keep_real_threads
from streamshard.errors import ConfigurationError, StreamshardError
from streamshard.model.app import App
from streamshard.model.names import check_name

_PACKAGE = Path(streamshard.__file__).parent


class NoSuchModule(ConfigurationError):
    """The argument names nothing that could be imported."""


def load_app(spec: str) -> App:
    """Imports `module:attribute` from the working directory, and checks its declarations."""
    module_name, _, attribute = spec.partition(":")
    module_name = module_name.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not attribute.isidentifier() or not all(module_name.split(".")):
        raise NoSuchModule(
            f"Give the app as module:attribute, such as bank:app for `app` in bank.py, not {spec!r}."
        )
    if (directory := os.getcwd()) not in sys.path:
        sys.path.insert(0, directory)
    keep_real_threads()
    try:
        app = _app_in(importlib.import_module(module_name), attribute)
        app.prepare()
    except (Exception, SystemExit) as error:
        raise _explained(error, module_name) from None
    return app


def app_or_name(spec: str) -> App | str:
    """For a command that can do without the app's code, and so also takes its bare name."""
    return load_app(spec) if set(spec) & set(":./") else check_name(spec, "The app's name")


def name_of_app(app: App | str) -> str:
    return app if isinstance(app, str) else app.name


def _app_in(module: ModuleType, attribute: str) -> App:
    if isinstance(app := getattr(module, attribute, None), App):
        return app
    apps = [f"{module.__name__}:{name}" for name, value in vars(module).items() if isinstance(value, App)]
    problem = "does not exist" if app is None else f"is a {type(app).__name__}, not a streamshard.App"
    hint = f"Did you mean {' or '.join(apps)}?" if apps else "That module has no App."
    raise ConfigurationError(f"{module.__name__}:{attribute} {problem}. {hint}")


def _explained(error: BaseException, module_name: str) -> ConfigurationError:
    if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
        return NoSuchModule(f"There is no module {module_name} in {os.getcwd()}, or installed.")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
    if isinstance(error, StreamshardError):
        where = f"\n  at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        return ConfigurationError(f"{error}{where}")
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
    return ConfigurationError(f"Importing {module_name} failed:\n{''.join(lines).rstrip()}")


def _is_users(filename: str) -> bool:
    path = Path(filename)
    is_ours = path.is_relative_to(_PACKAGE) and not path.is_relative_to(_PACKAGE / "examples")
    return not (is_ours or filename.startswith("<frozen") or path.parent.name == "importlib")
