"""Logs on standard error, for people or as JSON Lines. No message can pass for a second entry.

An app's own set-up, made at any time, decides where the app's logs go. It cannot hide streamshard's: those
reach standard error unless the app already shows them there.
"""

import logging
import os
import sys
from datetime import UTC, datetime
from typing import Any

from streamshard.cli.common.output import json_text, printable
from streamshard.settings import Settings

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_COLOURS = {"DEBUG": "2", "INFO": "36", "WARNING": "33", "ERROR": "31", "CRITICAL": "1;31"}
_basic_config = logging.basicConfig


def set_up_logging(settings: Settings) -> None:
    """Also takes the app's own logs. Other libraries' debug output stays off, as it may hold secrets."""
    root, own = logging.getLogger(), logging.getLogger("streamshard")
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    for logger in (root, own):
        handler = _Handler(takes_own=logger is own)
        handler.setFormatter(_Json() if settings.log_format == "json" else _Text())
        logger.handlers = [*_others(logger), handler]
    root.setLevel(max(level, logging.INFO))
    own.setLevel(level)
    logging.captureWarnings(True)
    logging.basicConfig = _configure_root
    if logging.getLoggerClass() is logging.Logger:
        logging.setLoggerClass(_Logger)
    for name, existing in list(root.manager.loggerDict.items()):
        if _is_own(name) and type(existing) is logging.Logger:
            existing.__class__ = _Logger


def _configure_root(**options: Any) -> None:
    """Stands in for `logging.basicConfig`, which would do nothing on finding our handler."""
    root = logging.getLogger()
    if options.keys() - {"level", "force"} or _others(root):
        root.handlers = _others(root)
        _basic_config(**options)
    elif options.get("level") is not None:
        root.setLevel(options["level"])


def _others(logger: logging.Logger) -> list[logging.Handler]:
    return [handler for handler in logger.handlers if not isinstance(handler, _Handler)]


def _is_own(logger_name: str) -> bool:
    return logger_name.partition(".")[0] == "streamshard"


def _is_shown_by_app(record: logging.LogRecord) -> bool:
    consoles = (sys.stderr, sys.stdout, sys.__stderr__, sys.__stdout__)
    return any(
        isinstance(handler, logging.StreamHandler)
        and handler.stream in consoles
        and record.levelno >= handler.level
        for handler in logging.getLogger().handlers
    )


class _Logger(logging.Logger):
    """By default, `dictConfig` and `fileConfig` disable every logger that exists. Ours stay on."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value and not _is_own(self.name) if name == "disabled" else value)


class _Handler(logging.Handler):
    def __init__(self, *, takes_own: bool) -> None:
        super().__init__()
        self.addFilter(lambda record: _is_own(record.name) == takes_own and not _is_shown_by_app(record))

    def emit(self, record: logging.LogRecord) -> None:
        # A progress display replaces `sys.stderr` while it runs.
        try:
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = "\n    ".join(map(printable, super().format(record).rstrip("\n").split("\n")))
        level = f"{record.levelname.lower():7}"
        if not sys.stderr.isatty() or sys.stderr is not sys.__stderr__:
            return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {level} {text}"
        if not os.environ.get("NO_COLOR"):
            level = f"\x1b[{_COLOURS.get(record.levelname, '0')}m{level}\x1b[0m"
        return f"{self.formatTime(record, '%H:%M:%S')} {level} {text}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        extras = {name: value for name, value in vars(record).items() if name not in {*_STANDARD, *entry}}
        return json_text(entry | extras)
