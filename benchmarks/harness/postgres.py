"""A PostgreSQL server for tests and benchmarks, on loopback."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any, Self

from streamshard.devbroker.ports import free_port

PASSWORD = "hunter2-s3cret"


def programs() -> Path | None:
    """The folder with `initdb`, or None. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class Postgres:
    def __init__(self, *, is_durable: bool = False) -> None:
        self._is_durable = is_durable
        self._programs = programs() or Path()

    def __enter__(self) -> Self:
        self._directory = Path(tempfile.mkdtemp(prefix="streamshard-postgres-"))
        # PostgreSQL refuses to run as root.
        nobody = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self._as_user: dict[str, Any] = (
            {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if nobody else {}
        )
        (self._directory / "password").write_text(PASSWORD)
        if nobody:
            os.chown(self._directory, nobody.pw_uid, nobody.pw_gid)
        self.port = free_port()
        options = ["--username=app", "--pwfile=password", "--auth=password", "--encoding=UTF8", "--no-locale"]
        command = [str(self._programs / "initdb"), "--no-sync", *options, "data"]
        subprocess.run(command, cwd=self._directory, check=True, capture_output=True, **self._as_user)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._directory)

    def start(self) -> None:
        import psycopg

        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        settings["fsync"] = "on" if self._is_durable else "off"
        command = [
            str(self._programs / "postgres"),
            "-D",
            "data",
            *(f"--{k}={v}" for k, v in settings.items()),
        ]
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self._directory, stderr=log, **self._as_user)
        deadline_s = time.monotonic() + 60
        while True:
            try:
                psycopg.connect(self.url("postgres")).close()
                return
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline_s:
                    raise RuntimeError((self._directory / "log").read_text()) from None
                time.sleep(0.02)

    def stop(self) -> None:
        """At once, as in a crash."""
        if self._process.poll() is None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(60)

    def url(self, database: str) -> str:
        return f"postgresql://app:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, like: str = "template1") -> str:
        """Returns its URL. `like` is the name or the URL of one to copy."""
        import psycopg

        name = f"d{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]}")
        return self.url(name)
