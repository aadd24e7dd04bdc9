"""Creates topics with the safest settings that the cluster and the account allow.

- A topic gets three replicas, or as many as the cluster can place, and a majority of them must be in sync.
- A setting that the cluster refuses is left out if it is a tuning, or if the cluster's default is as safe.
  Any other refusal is an error.
- A topic that regions trim never expires, unless this account may not delete records.

The queries topic holds nothing that lasts, so it is created first, and shows those defaults and that right.
"""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from streamshard.catalog.topics import (
    REPLICAS,
    TUNINGS,
    QueriesSpec,
    TrimmedSpec,
    delete_refusal,
    is_as_safe,
    with_replicas,
)
from streamshard.errors import ConfigurationError
from streamshard.kafka.protocol import Admin, SettingRefused, TooFewBrokers, TopicSpec

log = logging.getLogger("streamshard.catalog")


def create_topics(admin: Admin, specs: Collection[TopicSpec]) -> None:
    """Those that exist are left as they are. Give all of `own_specs`, and not only the missing ones."""
    found = admin.describe([spec.name for spec in specs])
    missing = [spec for spec in specs if spec.name not in found]
    queries = next((spec for spec in specs if isinstance(spec, QueriesSpec)), None)
    if queries is not None and queries in missing:
        missing.remove(queries)
        _Creation(admin, None, has_data=False).create([queries])
    if any(isinstance(spec, TrimmedSpec) for spec in missing) and (
        queries is None or delete_refusal(admin, queries.name)
    ):
        missing = [spec.expiring() if isinstance(spec, TrimmedSpec) else spec for spec in missing]
    if missing:
        _Creation(admin, queries.name if queries else None).create(missing)


class _Creation:
    def __init__(self, admin: Admin, sample: str | None, *, has_data: bool = True) -> None:
        """`sample` is a topic that exists, and so shows the cluster's defaults."""
        self._admin = admin
        self._sample = sample
        self._has_data = has_data
        self._replicas = REPLICAS

    def create(self, specs: Sequence[TopicSpec]) -> None:
        # Kafka also places replicas on a broker that is down, so trying beats counting those that are up.
        while True:
            try:
                return self._create([with_replicas(spec, self._replicas) for spec in specs])
            except TooFewBrokers:
                if self._replicas == 1 or all(spec.replication for spec in specs):
                    raise
                self._replicas -= 1

    def _create(self, specs: Sequence[TopicSpec]) -> None:
        try:
            self._admin.create(specs)
        except SettingRefused:
            defaults = self._defaults()
            for config in {tuple(spec.config.items()): spec.config for spec in specs}.values():
                self._create_alike([spec for spec in specs if spec.config == config], defaults)

    def _create_alike(self, specs: Sequence[TopicSpec], defaults: Mapping[str, str] | None) -> None:
        wanted, refusal = specs[0].config, None
        for config in self._choices(wanted, defaults):
            try:
                self._admin.create([replace(spec, config=config) for spec in specs])
            except SettingRefused as error:
                refusal = error
                continue
            if left_out := sorted(wanted.keys() - config.keys()):
                log.info("The cluster refused a setting, so %s has its default %s.", specs[0].name, left_out)
            return
        raise ConfigurationError(
            f"{refusal}\nWithout that setting the topic could lose data. Have an operator allow it, or "
            "create the topics yourself: `streamshard topics create --dry-run` lists them. If it is the "
            "number of replicas, give the setting `replication`."
        )

    def _choices(self, wanted: Mapping[str, str], defaults: Mapping[str, str] | None) -> list[dict[str, str]]:
        """From all of the settings down to those that are needed. Providers word their refusals freely."""
        spare = {name for name in wanted if self._is_spare(name, wanted[name], defaults)}
        tunings = [name for name in TUNINGS if wanted.get(name, "-1") != "-1"]

        def left_out() -> Iterator[set[str]]:
            for count in range(len(tunings) + 1):
                yield set(tunings[:count])
                yield set(tunings[:count]) | (spare - {"min.insync.replicas", *tunings})
                yield set(tunings[:count]) | (spare - {*tunings})

        choices = dict.fromkeys(map(frozenset, left_out()))
        return [{name: wanted[name] for name in wanted if name not in names} for names in choices]

    def _is_spare(self, name: str, wanted: str, defaults: Mapping[str, str] | None) -> bool:
        if name == "cleanup.policy":
            return False
        if defaults is None:
            return not self._has_data
        return defaults.get(name) != "" and is_as_safe(name, defaults.get(name), wanted)

    def _defaults(self) -> dict[str, str] | None:
        """Empty text stands for a default that the sample hides behind a setting of its own."""
        if self._sample is None:
            return None
        config = self._admin.configs([self._sample])[self._sample]
        return config | dict.fromkeys(self._admin.overrides([self._sample])[self._sample], "")
