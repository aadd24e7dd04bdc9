"""Where input resumes."""

import pytest

from streamshard.errors import DataLoss


def test_input_deleted_past_the_checkpoint_is_an_error_until_told_to_skip(rig):
    rig.send()
    rig.run("a")
    rig.send(3)
    rig.admin.delete_before({rig.inbox: 9})
    with pytest.raises(DataLoss, match=r"Shard 0 has a gap in its input: 6 offsets .*skip_missing_input"):
        rig.run("a")
    assert rig.outputs()["k0"] == [[1, 1]]

    rig.run("a", skip_missing_input=True)
    rig.send()
    rig.run("a")
    assert rig.outputs() == {key: [[1, 1], [4, 2], [5, 3]] for key in rig.load.keys}


def test_input_deleted_below_the_checkpoint_is_no_gap(rig):
    rig.send()
    rig.run("a")
    rig.admin.delete_before({rig.inbox: 3})
    rig.send()
    rig.run("b")
    rig.assert_exact()


def test_deleting_the_groups_offsets_repeats_and_skips_nothing(rig):
    for disk in ("a", "a", "empty"):
        rig.send(2)
        rig.run(disk)
        assert rig.admin.group_offsets(rig.name, [rig.inbox], 30)
        rig.admin.delete_group(rig.name)
        assert not rig.admin.group_offsets(rig.name, [rig.inbox], 30)
    rig.assert_exact()
