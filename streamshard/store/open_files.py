"""Shares the process's limit on open files between its stores and everything else."""

import contextlib
import sys

from streamshard.errors import ConfigurationError

_OWN_FILES = 6
"""What a store keeps open beside its tables."""
_LEAST_TABLES, _MOST_TABLES = 10, 250
_RESERVED_FILES = 256
"""For the connections to Kafka, and the app's own."""


def tables_for_each(stores: int) -> int:
    """How many tables each may keep open. Raises the soft limit, since Linux often sets only 1,024."""
    least = _RESERVED_FILES + stores * (_OWN_FILES + _LEAST_TABLES)
    # The stores get half of what is to spare.
    limit = _raise_limit(least + 2 * stores * (_MOST_TABLES - _LEAST_TABLES))
    if limit < least:
        raise ConfigurationError(
            f"A region may have to host all {stores:,} shards, which needs {least:,} open files, but this "
            f"process may open only {limit:,}. Raise its hard limit: `ulimit -n`, LimitNOFILE= under "
            "systemd, or `--ulimit nofile=` for Docker."
        )
    return min(_LEAST_TABLES + (limit - least) // (2 * stores), _MOST_TABLES)


if sys.platform == "win32":

    def _raise_limit(wanted: int) -> int:
        return wanted

else:
    import resource

    def _raise_limit(wanted: int) -> int:
        """Returns the limit that then holds."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft == resource.RLIM_INFINITY:
            return wanted
        target = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        # macOS has a further limit, which it does not report.
        while target > soft:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard))
                return target
            target //= 2
        return soft
