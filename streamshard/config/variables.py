"""Settings as environment variables. In a property's name, `_` stands for a dot and `__` for `_`."""

import re
from collections.abc import Iterator, Mapping

from streamshard.config.fields import SETTINGS, as_text, suggestion
from streamshard.errors import ConfigurationError
from streamshard.settings import Settings

PREFIX = "STREAMSHARD_"
FILE_VARIABLE = "STREAMSHARD_CONFIG"

_NOT_SETTINGS = re.compile(
    r"CONFIG|(TEST|BENCH|INTERNAL)_.*"
    # Kubernetes sets these for every service whose name starts with "streamshard".
    r"|(.*_)?(SERVICE_HOST|SERVICE_PORT(_.*)?|PORT(_\d+_.*)?)"
)


def to_environ(settings: Settings) -> dict[str, str]:
    """Variables that load as exactly these settings, secrets included. They turn the file off."""
    variables = {FILE_VARIABLE: ""}
    for name, setting in SETTINGS.items():
        value = getattr(settings, name)
        if not setting.is_table:
            variables[PREFIX + name.upper()] = as_text(value)
            continue
        for key, text in value.items():
            variables[f"{PREFIX}{name}_{key.replace('_', '__').replace('.', '_')}".upper()] = as_text(text)
    return variables


def read_variables(environ: Mapping[str, str]) -> Iterator[tuple[str, object, str]]:
    """Each setting's name and value, and the variable that gave it."""
    for variable in sorted(variable for variable in environ if variable.startswith(PREFIX)):
        name, value = variable.removeprefix(PREFIX).lower(), environ[variable]
        table = next((t for t, s in SETTINGS.items() if s.is_table and name.startswith(f"{t}_")), None)
        if name in SETTINGS:
            yield name, value, variable
        elif _NOT_SETTINGS.fullmatch(name.upper()):
            continue
        elif table:
            parts = name.removeprefix(f"{table}_").split("__")
            yield table, {"_".join(part.replace("_", ".") for part in parts): value}, variable
        else:
            close = suggestion(name, ["config", *SETTINGS])
            hint = f" Did you mean {PREFIX}{close.split()[-1].upper()}" if close else " Unset it."
            raise ConfigurationError(f"The variable {variable} is not a setting.{hint}")
