"""The regions of one deployment, and which shards each has."""

from __future__ import annotations

from contextlib import ExitStack, closing

from benchmarks.harness.lab import PARTITIONS
from benchmarks.harness.pauses import Steady
from benchmarks.harness.process import Process
from benchmarks.harness.region import Deployment
from streamshard.admin.cluster import ClusterView
from streamshard.clock import SystemClock
from streamshard.kafka import connect


class Scene(ExitStack):
    """The regions of one deployment, which are stopped when the block ends."""

    def __init__(self, deployment: Deployment) -> None:
        super().__init__()
        self.deployment = deployment
        self.kafka = self.enter_context(closing(connect(deployment.lab.brokers, {})))
        self.view = ClusterView(self.kafka, SystemClock(), deployment.name)

    def run(self, *options: str) -> Process:
        return self.enter_context(self.deployment.run(*options))

    def share(self, regions: int, shards: int = PARTITIONS, timeout_s: float = 90) -> list[Process]:
        """Starts regions, and waits until each runs its share."""
        started = [self.run() for _ in range(regions)]
        self.await_share(started[0], regions, shards=shards, timeout_s=timeout_s)
        return started

    def load(self) -> Steady:
        name = self.deployment.name
        return self.enter_context(Steady(self.deployment.lab, f"{name}.Account", f"{name}-ledger"))

    def homes(self) -> dict[int, set[int]]:
        """Shards by process id, from the coordinator log, so that no region is asked."""
        state = self.view.state()
        return {each.pid: {n for _, n in state.shards_of(name)} for name, each in state.regions.items()}

    def await_share(
        self,
        survivor: Process,
        regions: int,
        without: int = 0,
        shards: int = PARTITIONS,
        timeout_s: float = 90,
    ) -> dict[int, set[int]]:
        def is_shared() -> bool:
            shares = [len(own) for pid, own in self.homes().items() if own and pid != without]
            return shares == [shards // regions] * regions

        survivor.wait_until(is_shared, f"{regions} regions to share the shards", timeout_s)
        return self.homes()
