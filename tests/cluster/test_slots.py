import os
import re

import pytest

from streamshard.errors import ConfigurationError
from streamshard.region.process import slots


def test_second_claim_takes_a_slot_of_its_own(tmp_path):
    with slots.claim(tmp_path, "bank") as first, slots.claim(tmp_path, "bank") as second:
        assert (first.number, second.number) == (0, 1)
        assert first.name != second.name
        assert first.directory != second.directory
        assert first.directory.is_relative_to(tmp_path / "bank")
        assert re.fullmatch(r"[a-z0-9-]+", first.name)
        with pytest.raises(slots.SlotInUse, match="running region holds"):
            slots.claim_number(tmp_path, "bank", "", 1)


def test_slot_keeps_its_identity_and_another_directory_has_another(tmp_path):
    names = []
    for directory in ("a", "a", "b"):
        with slots.claim(tmp_path / directory, "bank") as slot:
            names.append(slot.name)
    assert names[0] == names[1] != names[2]


def test_roles_and_apps_have_slots_apart(tmp_path):
    assert slots.existing(tmp_path, "bank") == []
    with slots.claim(tmp_path, "bank"), slots.claim(tmp_path, "bank", "gpu"), slots.claim(tmp_path, "shop"):
        slots.claim(tmp_path, "bank", "gpu").close()
    (tmp_path / "bank" / "notes.txt").touch()
    assert slots.existing(tmp_path, "bank") == [("", 0), ("gpu", 0), ("gpu", 1)]


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b'{"version":1,"name":"a b/c"}', b"[]"])
def test_damaged_identity_is_replaced_with_a_warning(tmp_path, caplog, content):
    slots.claim(tmp_path, "bank").close()
    (tmp_path / "bank/slot-0/identity.json").write_bytes(content)
    with slots.claim(tmp_path, "bank") as slot:
        assert "damaged" in caplog.text
    with slots.claim(tmp_path, "bank") as again:
        assert again.name == slot.name


def test_identity_from_a_later_release_is_refused_and_the_slot_left_free(tmp_path):
    slots.claim(tmp_path, "bank").close()
    (tmp_path / "bank/slot-0/identity.json").write_text('{"version": 2}')
    for _ in range(2):
        with pytest.raises(ConfigurationError, match="format 2"):
            slots.claim(tmp_path, "bank")


def test_state_directory_that_is_a_file_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigurationError, match=r"state directory .*file cannot be used.*--state-dir"):
        slots.claim(tmp_path / "file", "bank")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_does_not_keep_the_slot(tmp_path):
    slot = slots.claim(tmp_path, "bank")
    (started, tell), (released, release) = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        os.close(release)
        os.write(tell, b".")
        os._exit(len(os.read(released, 1)))
    try:
        os.read(started, 1)
        with pytest.raises(slots.SlotInUse):
            slots.claim_number(tmp_path, "bank", "", 0)
        slot.close()
        slots.claim_number(tmp_path, "bank", "", 0).close()
    finally:
        for fd in (release, released, started, tell):
            os.close(fd)
        os.waitpid(pid, 0)
