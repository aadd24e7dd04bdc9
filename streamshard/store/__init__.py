"""Local stores: caches of the changelogs that may be behind, and never ahead."""
