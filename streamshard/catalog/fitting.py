"""An app's code as it applies to what the cluster holds, which a reshard or a restore may have changed."""

import copy
from dataclasses import replace

from streamshard.catalog.catalog import Catalog
from streamshard.errors import ConfigurationError
from streamshard.model.app import App
from streamshard.model.sql import SqlTable


def fitted(app: App, catalog: Catalog) -> App:
    """A copy, with the catalog's count of shards and with its outputs redirected."""
    app, outputs = copy.copy(app), catalog.redirects
    app.shards = catalog.shards or app.shards
    if outputs:
        app.topics = tuple(outputs.get(topic, topic) for topic in app.topics)
        app.sql_tables = [_redirected(table, outputs) for table in app.sql_tables]
    return app


def forbidden(catalog: Catalog, app: App, topic: str) -> str | None:
    """Why a copy may not emit there. Its original may write to any topic, declared or not."""
    if (restore := catalog.restored) is None or restore.original == app.name:
        return None
    if topic in app.topics or topic in catalog.redirects.values():
        return None
    return (
        f"{app.name} is a copy of {restore.original}, and {topic} was neither redirected nor kept when it "
        "was restored. If the copy may write there, add it to App(topics=[...])."
    )


def _redirected(table: SqlTable, outputs: dict[str, str]) -> SqlTable:
    topic = outputs.get(table.topic, table.topic) if table.kind == "sink" else table.topic
    if (label := outputs.get(table.label, table.label)) == table.label:
        return replace(table, topic=topic)
    schema, _, name = label.rpartition(".")
    if not name:
        raise ConfigurationError(f"{table} was redirected to {label!r}, which names no table.")
    return replace(table, topic=topic, name=name, schema=schema or None)
