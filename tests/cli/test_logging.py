"""An app's own logging set-up, beside that of the commands."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import logging, logging.config, sys
from streamshard.cli.common.logs import set_up_logging
from streamshard.settings import Settings
early = logging.getLogger("streamshard.early")
set_up_logging(Settings(log_format="json"))
late = logging.getLogger("streamshard.late")
def configure(**handler):
    root = {"handlers": ["h"], "level": "INFO"}
    logging.config.dictConfig({"version": 1, "handlers": {"h": handler}, "root": root})
exec(sys.argv[1])
early.warning("one")
late.warning("two")
logging.getLogger("shop").info("mine")
"""

OURS = ["json one", "json two"]
ALL = ["one", "two", "mine"]
SET_UPS = {
    "none": ("", [*OURS, "json mine"], None),
    "a level alone": ("logging.basicConfig(level='ERROR')", OURS, None),
    "a format": ("logging.basicConfig(format='%(message)s')", ALL, None),
    "a file": ("logging.basicConfig(filename='log', format='%(message)s')", OURS, ALL),
    "an added handler": ("logging.root.addHandler(logging.StreamHandler())", ALL, None),
    "dictConfig": ("configure(**{'class': 'logging.StreamHandler'})", ALL, None),
    "dictConfig, errors": ("configure(**{'class': 'logging.StreamHandler', 'level': 'ERROR'})", OURS, None),
    "dictConfig, a file": ("configure(**{'class': 'logging.FileHandler', 'filename': 'log'})", OURS, ALL),
}


@pytest.mark.parametrize(("set_up", "shown", "filed"), SET_UPS.values(), ids=SET_UPS)
def test_apps_set_up_takes_effect_and_our_entries_are_shown_once(tmp_path, set_up, shown, filed):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, set_up], cwd=tmp_path, capture_output=True, text=True
    )
    lines = done.stderr.splitlines()
    assert [f"json {json.loads(line)['message']}" if line[0] == "{" else line for line in lines] == shown
    if filed:
        assert (tmp_path / "log").read_text().split() == filed
