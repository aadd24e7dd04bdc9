"""Each test of `db` runs on SQLite and on a real PostgreSQL."""

import contextlib
import sqlite3

import psycopg
import pytest

from benchmarks.harness import postgres as server


class Db:
    def __init__(self, url):
        self.url = url
        self.is_sqlite = url.startswith("sqlite")

    def connect(self):
        if self.is_sqlite:
            return sqlite3.connect(self.url.removeprefix("sqlite:///"), isolation_level=None)
        return psycopg.connect(self.url, autocommit=True)

    def __call__(self, *statements):
        """Returns the last one's rows."""
        with contextlib.closing(self.connect()) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None


@pytest.fixture(scope="session")
def postgres():
    if server.programs() is None:
        pytest.skip("PostgreSQL is not installed. On Debian: apt install postgresql")
    with server.Postgres() as running:
        yield running


@pytest.fixture
def pg(postgres):
    return Db(postgres.new_database())


@pytest.fixture
def lite(tmp_path):
    return Db(f"sqlite:///{tmp_path}/test.db")


@pytest.fixture(params=["lite", "pg"])
def db(request):
    return request.getfixturevalue(request.param)
