from random import Random

import pytest

from streamshard.engine.state.overlay import Table
from streamshard.testing.store import MemoryStore
from streamshard.wire import keys, keyspaces


@pytest.mark.parametrize("seed", range(10))
def test_scans_both_ways_see_the_open_batch_over_the_one_in_flight_over_the_store(seed):
    random, store, model = Random(seed), MemoryStore({b"o": b"before", b"q": b"after"}), {}
    table, flying = Table(store, "topic", b"p"), None
    for step in range(600):
        key, choice = bytes([random.randrange(60)]), random.random()
        if choice < 0.35:
            table.open[key] = model[key] = b"%d" % step
        elif choice < 0.7:
            table.open[key] = None
            model.pop(key, None)
        elif choice < 0.73 and flying is None:
            flying = table.take()
        elif choice < 0.76 and flying is not None:
            store.write([(b"p", flying)])
            flying = table.landed()
        elif choice > 0.9:
            stop, limit, reverse = (
                bytes([random.randrange(70)]),
                random.choice([1, 3, 100]),
                random.random() < 0.5,
            )
            expected = sorted(((k, v) for k, v in model.items() if key <= k < stop), reverse=reverse)
            assert table.range(key, stop, limit, reverse) == expected[:limit]


def test_every_kind_of_key_has_a_keyspace():
    kinds = [v for name, v in vars(keys).items() if name.isupper() and isinstance(v, bytes) and len(v) == 2]
    assert len(kinds) > 10
    assert [keyspaces.keyspace_of(kind).prefix for kind in kinds] == kinds
