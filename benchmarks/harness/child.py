"""The other side of `process.in_child`: makes the call that one file holds, and leaves its outcome there."""

import pickle
import sys
from pathlib import Path

from benchmarks.harness.workload import RunFailed


def main(file: Path) -> None:
    function, args = pickle.loads(file.read_bytes())
    try:
        outcome = function(*args)
    except RunFailed as error:
        outcome = error
    file.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
