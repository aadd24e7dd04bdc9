"""Several brokers on loopback, as one KRaft cluster."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Self

from streamshard.devbroker.broker import Broker
from streamshard.devbroker.settings import Quorum

_SIZE = 3


class BrokerCluster:
    """Three brokers that are also the controllers. Topics get three replicas, and writes need two.

    Each of `brokers` can be killed and started again, and its index is its node id. With
    `advertised_ports`, clients are sent to those, where proxies must forward to each broker's `port`.
    The brokers reach each other directly.
    """

    def __init__(
        self,
        data_dir: str | PathLike[str] | None = None,
        properties: Mapping[str, str] | None = None,
        *,
        advertised_ports: Sequence[int] | None = None,
    ) -> None:
        if advertised_ports is not None and len(advertised_ports) != _SIZE:
            raise ValueError(f"Give {_SIZE} advertised ports, one for each broker.")
        quorum = Quorum.of(_SIZE)
        self.brokers = tuple(
            Broker(
                data_dir=None if data_dir is None else Path(data_dir, f"node-{node_id}"),
                properties=properties,
                advertised_port=advertised_ports[node_id] if advertised_ports else None,
                quorum=quorum,
                node_id=node_id,
            )
            for node_id in range(_SIZE)
        )

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def address(self) -> str:
        return ",".join(broker.address for broker in self.brokers)

    def start(self) -> None:
        """Starts every broker that is not running, and waits for all."""
        for broker in self.brokers:
            broker.launch()
        for broker in self.brokers:
            broker.wait_until_ready()

    def kill(self) -> None:
        for broker in self.brokers:
            broker.kill()

    def close(self) -> None:
        # The last broker cannot shut down cleanly, since it has no quorum to hand its partitions to.
        self.kill()
        for broker in self.brokers:
            broker.close()
