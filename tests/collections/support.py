def stored_items(cluster, kinds=b"v"):
    """The records of these kinds that compaction would leave in the engine topic."""
    latest = {record.key: record.value for record in cluster.records(f"{cluster.app.name}.engine")}
    return {key: value for key, value in latest.items() if value is not None and key[1] in kinds}
