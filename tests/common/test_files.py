import pytest

from cropfed.common.files import replacing, write_atomically


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "state"
    write_atomically(path, "old")
    with pytest.raises(OSError, match="disk"), replacing(path) as draft:
        draft.write_text("ne")
        raise OSError("the disk is full")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("state", "old")]
