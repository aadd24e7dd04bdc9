"""Takes a region through a reshard: out of its group while records move, and back with the new count.

A region reads the catalog after it is given a shard and before it starts it. So once a group is empty, no
shard starts until the catalog says that the move is done, and then only by the new count.
"""

import logging

from streamshard.catalog import Catalog
from streamshard.engine.environment import Environment
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.commit.committer import Committer

log = logging.getLogger("streamshard.region")


class Resharding:
    def __init__(self, env: Environment, catalog: Catalog, hosting: Hosting, committer: Committer) -> None:
        self._env, self._app = env, env.app
        self._catalog = catalog
        self._hosting = hosting
        self._committer = committer
        self._said = ""

    @property
    def must_stay_out(self) -> bool:
        return not self._catalog.is_settled_at(self._app.shards)

    @property
    def problem(self) -> str:
        if (begun := self._catalog.resharding) is None:
            return ""
        return (
            f"It waits for a reshard to {begun.after} shards. If that was interrupted, run "
            f"`streamshard reshard {self._app.name} --shards {begun.after}` again."
        )

    def follow(self) -> bool:
        """While the region is out of its group. Returns whether it has taken up a new count."""
        shards, self._said, said = self._catalog.shards, self.problem, self._said
        if self._said and self._said != said:
            log.info("This region hosts nothing for now. %s", self._said)
        if shards == self._app.shards or not self._committer.is_idle:
            return False
        self._env.set_shards(shards)
        self._committer.reconnect()
        self._hosting.stand_by()
        log.info("%s now has %d shards.", self._app.name, shards)
        return True
