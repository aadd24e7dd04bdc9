"""Runs the demo in a temporary directory, which it removes."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from demo import flights, in_memory, on_kafka
from demo.story import Steps, chapter, tell
from streamshard.devbroker import java_problem


def main() -> None:
    print(f"Every flight that left New York in 2013, into one entity for each aircraft.\n{flights.CREDIT}")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamshard-demo-")))
        path = flights.unpack(directory)
        steps: Steps
        if problem := java_problem():
            print(f"\n{problem}\nUntil then, this demo runs on the in-memory cluster, and not on Kafka.")
            steps = stack.enter_context(in_memory.with_cluster())
        else:
            with chapter("Starting Apache Kafka"):
                steps = stack.enter_context(on_kafka.with_broker(directory))
        tell(steps, path)
    print("\nThe app is streamshard/examples/flights.py.")


if __name__ == "__main__":
    try:
        main()
    except flights.DemoFailed as failure:
        sys.exit(f"The demo failed. {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
