"""Logs on standard error, for people or as JSON Lines. No message can pass for a second entry."""

import logging
import os
import sys
from datetime import UTC, datetime

from streamshard.cli.common.output import json_text, printable
from streamshard.settings import Settings

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_COLOURS = {"DEBUG": "2", "INFO": "36", "WARNING": "33", "ERROR": "31", "CRITICAL": "1;31"}


def set_up_logging(settings: Settings) -> None:
    """Also takes the app's own logs. Other libraries' debug output stays off, as it may hold secrets."""
    root, level = logging.getLogger(), logging.getLevelNamesMapping()[settings.log_level.upper()]
    handler = _Handler()
    handler.setFormatter(_Json() if settings.log_format == "json" else _Text())
    root.handlers = [*(other for other in root.handlers if not isinstance(other, _Handler)), handler]
    root.setLevel(max(level, logging.INFO))
    logging.getLogger("streamshard").setLevel(level)
    logging.captureWarnings(True)


class _Handler(logging.Handler):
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
