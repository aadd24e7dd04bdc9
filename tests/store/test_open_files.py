"""Stores stay within the process's limit on open files."""

import subprocess
import sys

FILL = """
import pathlib, resource, sys, psutil
from streamshard.store.rocks import RocksStores
soft, hard, count = map(int, sys.argv[2:])
resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
stores = RocksStores(pathlib.Path(sys.argv[1]), 1 << 24, count)
opened = [stores.open(number) for number in range(count)]
for store in opened:
    store.write([(b"", {b"key": b"value"})])
    store.flush()
print(psutil.Process().num_fds())
"""


def fill(directory, *, soft, hard, stores):
    command = [sys.executable, "-c", FILL, str(directory), str(soft), str(hard), str(stores)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_soft_limit_is_raised_as_far_as_the_stores_need(tmp_path):
    assert int(fill(tmp_path, soft=64, hard=1024, stores=16).stdout) > 64


def test_hard_limit_that_is_too_low_is_refused_with_the_remedy(tmp_path):
    said = fill(tmp_path, soft=1024, hard=1024, stores=200).stderr
    assert "ConfigurationError" in said
    assert "ulimit" in said
    assert list(tmp_path.iterdir()) == []
