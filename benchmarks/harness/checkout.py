"""The streamshard that a run measures: this checkout's, or a baseline's under this checkout's workloads."""

from __future__ import annotations

import compileall
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Checkout:
    """Regions and clients run on `python`, and import `streamshard` and `benchmarks` from `root`."""

    python: Path
    root: Path

    @contextmanager
    def measured(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


def current() -> Checkout:
    return _CURRENT.get(HERE)


def interpreter_of(directory: Path) -> Path:
    return directory.absolute() / ".venv" / "bin" / "python"


def baseline(directory: Path, scratch: Path) -> Checkout:
    """Copies the package, so that nothing is written in the other checkout."""
    shutil.copytree(directory / "streamshard", scratch / "streamshard")
    compileall.compile_dir(scratch / "streamshard", quiet=2)
    (scratch / "benchmarks").symlink_to(ROOT / "benchmarks")
    return Checkout(interpreter_of(directory), scratch)


HERE = Checkout(Path(sys.executable), ROOT)
_CURRENT: ContextVar[Checkout] = ContextVar("checkout")
