"""An app's description in Kafka: its topics, its manifest and its schemas."""

from streamshard.catalog.catalog import Catalog
from streamshard.catalog.setup import open_app

__all__ = ["Catalog", "open_app"]
