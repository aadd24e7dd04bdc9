"""Local stores as copies of the changelogs, for hosted shards and standbys."""
