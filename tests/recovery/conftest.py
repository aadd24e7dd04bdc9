import contextlib

import pytest

from tests.support.rig import Rig


@pytest.fixture
def rig(broker, app_name, tmp_path):
    with contextlib.closing(Rig(app_name, broker.address, tmp_path)) as rig:
        yield rig
