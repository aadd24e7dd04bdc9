"""What mypy makes of users' code, with no plugin."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_mypy_accepts_good_code_and_rejects_wrong_arguments_and_results(pytestconfig, tmp_path):
    cache = pytestconfig.cache.mkdir("mypy") if hasattr(pytestconfig, "cache") else tmp_path
    # As for an installed package, errors within streamshard itself are not the user's.
    options = ["--strict", "--follow-imports=silent", "--config-file=", f"--cache-dir={cache}"]
    command = [sys.executable, "-m", "mypy", *options, Path(__file__).with_name("user_code.py")]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
