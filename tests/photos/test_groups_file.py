import pytest

import cropfed
from cropfed.photos.groups_file import match_groups, read_groups
from cropfed.photos.layout import list_photos
from tests.helpers import lay_out


@pytest.fixture
def photos(tmp_path):
    return lay_out(tmp_path / "photos", "A/1.jpg", "A/2.jpg", "B/1.jpg", "B/may/3.jpg", "B/june/3.jpg")


def grouped(photos, text, encoding="utf-8"):
    path = photos.parent / "groups.csv"
    path.write_bytes(text.encode(encoding))
    found = list_photos(photos).photos
    groups, _ = match_groups(read_groups(path), found, path)
    return [[found[index].path.relative_to(photos).as_posix() for index in group] for group in groups]


@pytest.mark.parametrize(
    "text",
    [
        "path,group\nA/1.jpg,leaf 1\nA/2.jpg,leaf\u00a01\n",
        "\ufeffPath;Group\r\nA/1.jpg;x\r\n;\r\nA/2.jpg; x \r\n",
        "My leaves\n\ngroup\tnote\tpath\nx\t\tC:\\Photos\\a\\1.JPG\nx\twet\t./A/2.jpg",
        '"path", "group"\n"/old/home/A/1.jpg", "x"\nA/2.jpg,x\nB/1.jpg,\nA/gone.jpg,x\n',
    ],
)
def test_files_as_people_save_them(photos, text):
    assert grouped(photos, text) == [["A/1.jpg", "A/2.jpg"]]


def test_the_longest_match_wins_and_a_tie_takes_both(photos):
    assert grouped(photos, "path,group\nB/may/3.jpg,x\n") == [["B/may/3.jpg"]]
    assert grouped(photos, "path,group\nB/3.jpg,x\n") == [["B/june/3.jpg", "B/may/3.jpg"]]


@pytest.mark.parametrize(
    ("text", "encoding", "words"),
    [
        ("file,leaf\nA/1.jpg,x", "utf-8", "columns path and group"),
        ("path,group\n1.jpg,x", "utf-8", "No row"),
        ("path,group\nA/1,5.jpg,x", "utf-8", "line 2: too many cells"),
        ('path,group\n"A/1.jpg,x\nA/2.jpg,x', "utf-8", "quotes"),
        ("path,group\nA/1.jpg,x", "utf-16", "UTF-8"),
    ],
)
def test_faults_name_the_file_and_the_cause(photos, text, encoding, words):
    with pytest.raises(cropfed.CropfedError, match=r"groups\.csv") as raised:
        grouped(photos, text, encoding)
    assert words in str(raised.value)


def test_groups_chain_with_copies_and_stray_rows_are_reported(photos, caplog):
    (photos / "B/copy.jpg").write_bytes((photos / "A/2.jpg").read_bytes())
    path = photos.parent / "groups.csv"
    path.write_text("path,group\nA/1.jpg,x\nA/2.jpg,x\nB/copy.jpg,y\nB/1.jpg,y\nB/gone.jpg,y\n")
    assert cropfed.inspect(photos, groups=path).photos.groups == 3
    assert "line 6: B/gone.jpg" in caplog.text
