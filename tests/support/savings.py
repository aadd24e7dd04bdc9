"""Copies of `savings_app`, each named after its module, for this process and for real regions."""

import importlib.util
import shutil
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.support.regions import Regions


def install(directory):
    """Returns the imported module. `name` is the app's name, and `spec` its command-line argument."""
    name = f"savings_{uuid.uuid4().hex[:8]}"
    path = shutil.copy(Path(__file__).with_name("savings_app.py"), directory / f"{name}.py")
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.name, module.spec = name, f"{name}:app"
    return module


@contextmanager
def running(broker, directory):
    """A copy that a real region hosts."""
    savings = install(directory)
    with Regions(savings.spec, broker.address, directory) as regions:
        regions.wait_until_hosted(savings.name, regions.start())
        yield savings
