"""Settings from flags, over `STREAMSHARD_*` variables, over a TOML file."""

from streamshard.config.loading import Resolved, load_settings, resolve
from streamshard.config.variables import to_environ

__all__ = ["Resolved", "load_settings", "resolve", "to_environ"]
