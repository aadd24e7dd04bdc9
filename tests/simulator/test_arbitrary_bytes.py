"""Whatever bytes arrive as a message, a region runs them or makes one dead letter, and goes on."""

import tracemalloc
from random import Random

import pytest

from streamshard import App, Entity, op
from streamshard.testing import Cluster
from streamshard.wire import messages, options

app = App("noise", shards=2, topics=["seen"])

HUGE_LENGTH = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f"
MEMORY_BYTES = 16 << 20


@app.entity
class Box(Entity):
    count: int = 0

    @op
    def put(self, text: str, numbers: list[int], labels: dict[str, bytes | None], blanks: list[None]) -> int:
        self.count += 1
        self.ctx.emit("seen", b"")
        return self.count


def good(key):
    return Box.put(key, "text", [1, -70_000], {"a": b"\0\1", "b": None}, [None])


def mangle(random, data, kept):
    """Changes what lies past the first `kept` bytes."""
    at = random.randint(kept, len(data))
    return random.choice(
        [
            data[:at],
            data[:at] + random.randbytes(random.randint(1, 30)),
            data[:at] + random.randbytes(1) + data[at + 1 :],
            data[:at] + HUGE_LENGTH + data[at + 1 :],
            data[:at] + b"\xfe\xff\xff\x7f" + data[at + 1 :],
            data[:at] + random.choice([b"[", b'{"a":', b"9", b"\x80"]) * 5_000 + data[at:],
        ]
    )


def noise(random):
    as_json = b'{"op":"put","args":{"text":"t","numbers":[1],"labels":{"a":"AA=="},"blanks":[null]}}'
    engine = random.choice(messages.CODECS).prefixes[-1] + random.randbytes(20)
    return random.choice(
        [
            random.randbytes(random.randint(0, 200)),
            mangle(random, good("key").encode(), messages.PREFIX_BYTES),
            mangle(random, good("key").encode(), 0),
            mangle(random, as_json, 0),
            mangle(random, engine, messages.PREFIX_BYTES),
        ]
    )


@pytest.mark.parametrize("seed", range(2))
def test_arbitrary_bytes_run_or_become_one_dead_letter_in_bounded_memory(seed):
    random, count = Random(seed), 400
    with Cluster(app) as cluster:
        tracemalloc.start()
        try:
            for number in range(count):
                key = random.choice([f"key{number}".encode()] * 8 + [None, random.randbytes(5)])
                name = random.choice(
                    [options.CALLER, options.TIMESTAMP, options.TRACEPARENT, "streamshard.x"]
                )
                headers = {name: random.randbytes(8)} if random.random() < 0.1 else None
                cluster.feed("noise.Box", noise(random), key=key, headers=headers, wait=number % 50 == 0)
            cluster.flush()
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

        letters, ran = cluster.dead_letters(), len(cluster.records("seen"))
        assert len({(letter.partition, letter.offset) for letter in letters}) == len(letters) == count - ran
        assert ran < count // 4
        assert all(letter.cause for letter in letters)
        assert peak_bytes < MEMORY_BYTES
        cluster.restart()
        assert cluster.call(good("after")) == 1
