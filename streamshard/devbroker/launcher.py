"""A script that runs a command, and kills it when the process that asked for it is gone.

Usage: launcher.py OWNER_PID DIRECTORY COMMAND...

It prints the command's pid, obeys the lines `stop` and `kill` on standard input, and exits with
the command. DIRECTORY, unless empty, is removed if the owner goes first. The command writes to
this script's standard error. Only the standard library is available here.
"""

import os
import shutil
import subprocess
import sys
import threading


def main(owner_pid: int, directory: str, command: list[str]) -> int:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    orphaned = threading.Event()

    def obey() -> None:
        while order := os.read(0, 5):
            child.terminate() if order == b"stop\n" else child.kill()
        orphaned.set()
        child.kill()

    def watch() -> None:
        # A fork of the owner keeps standard input open, so its end is not the only sign.
        while os.getppid() == owner_pid and not orphaned.is_set():
            orphaned.wait(0.25)
        orphaned.set()
        child.kill()

    threading.Thread(target=obey, daemon=True).start()
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
    try:
        os.write(1, b"%d\n" % child.pid)
        code = child.wait()
    finally:
        child.kill()
    if directory and orphaned.is_set():
        shutil.rmtree(directory, ignore_errors=True)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
