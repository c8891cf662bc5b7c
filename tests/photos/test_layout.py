import os
import shutil
import unicodedata

import pytest

import cropfed
from cropfed.photos.layout import list_photos
from cropfed.photos.names import class_list
from tests.helpers import lay_out, snapshot


def read(root, **options):
    return [(photo.farm, photo.side, photo.label) for photo in list_photos(root, **options).photos]


@pytest.mark.parametrize(
    "names",
    [
        ["Blast/a.jpg", "Rust/b.JPEG"],
        ["archive/Rice/Blast/a.jpg", "archive/Rice/Rust/b.jpg", "__MACOSX/archive/Blast/a.jpg"],
        ["Blast/2024/May/a.jpg", "Rust/2024/b.jpg"],
        ["Blast/test/a.jpg", "Rust/b.jpg"],
        ["Blast/no-extension", "Rust/wrong.txt"],
        ["Blast/a.jpg", "Blast/._a.jpg", "Blast/.DS_Store", "Rust/Thumbs.db", "Rust/b.jpg", ".thumbnails/c.jpg"],
    ],
)
def test_layouts_with_the_same_two_photos(tmp_path, names):
    assert read(lay_out(tmp_path, *names)) == [(None, None, "Blast"), (None, None, "Rust")]


@pytest.mark.parametrize("pattern", ["{side}/{name}/a.jpg", "data/{side}/{side}/{name}/a.jpg", "{name}/{side}/a.jpg"])
def test_ready_made_splits(tmp_path, pattern):
    lay_out(tmp_path, *(pattern.format(side=s, name=n) for s in ("Train", "valid", "TESTING") for n in "AB"))
    assert sorted(read(tmp_path)) == [(None, side, name) for side in ("test", "train", "val") for name in "AB"]


def test_photos_without_a_class_are_reported(tmp_path):
    listing = list_photos(lay_out(tmp_path, "train/A/a.jpg", "train/B/b.jpg", "test/c.jpg", "cover.jpg"))
    assert sorted(path.name for path in listing.skipped) == ["c.jpg", "cover.jpg"]


def test_farm_folders_even_with_one_nested_class_or_a_wrapper(tmp_path):
    lay_out(tmp_path, "East/Blast/a.jpg", "East/Rust/a.jpg", "North/blast/may/a.jpg", "West/export/RUST/a.jpg")
    assert [(farm, label) for farm, _, label in read(tmp_path, by_farm=True)] == [
        ("East", "Blast"),
        ("East", "Rust"),
        ("North", "blast"),
        ("West", "RUST"),
    ]


def test_numbered_farms_are_never_taken_for_classes(tmp_path):
    assert read(lay_out(tmp_path, "farm-1/A/a.jpg", "farm-2/B/a.jpg")) == [("farm-1", None, "A"), ("farm-2", None, "B")]


def test_class_folders_are_not_farms(tmp_path):
    with pytest.raises(cropfed.CropfedError, match="FARM/CLASS"):
        list_photos(lay_out(tmp_path, "A/a.jpg", "B/a.jpg"), by_farm=True)


def test_spellings_of_a_class_merge_and_other_names_do_not():
    merged = ["Brown spot", "Brown spot", "brown_spot", " BROWN  SPOT", "BrownSpot"]
    scripts = ["稻瘟病", "ब्लास्ट", "Đạo ôn", unicodedata.normalize("NFD", "đạo ôn"), "stage 1-2", "stage 12"]
    assert set(class_list(merged + scripts)) == {"Brown spot", "稻瘟病", "ब्लास्ट", "Đạo ôn", "stage 1-2", "stage 12"}


def test_links_are_followed_and_loops_end(tmp_path):
    root = lay_out(tmp_path / "photos", "A/a.jpg")
    (root / "B").symlink_to(lay_out(tmp_path / "elsewhere", "b.jpg"))
    (root / "A" / "loop").symlink_to(root)
    (root / "A" / "gone.jpg").symlink_to(tmp_path / "nothing")
    os.mkfifo(root / "A" / "pipe.jpg")
    assert [label for _, _, label in read(root)] == ["A", "B"]
    assert list(list_photos(root).skipped.values()) == ["a link to nothing"]


def test_inspect_names_damage_copies_and_conflicts_and_writes_nothing(tmp_path):
    root = lay_out(tmp_path, "A/1.jpg", "A/2.jpg", "B/3.jpg")
    shutil.copy(root / "A/1.jpg", root / "B/same.jpg")
    (root / "A" / os.fsdecode(b"caf\xe9.jpg")).write_bytes(b"broken")
    (root / "A/notes.txt").write_text("not a photo")
    (root / "Empty").mkdir()
    before = snapshot(root)
    found = cropfed.inspect(root)
    assert (found.classes, found.photos.used, found.photos.groups, found.photos.identical) == (["A", "B"], 4, 3, 1)
    assert [each.path for each in found.photos.skipped] == ["A/caf\\xe9.jpg"]
    assert found.photos.conflicts == [["A/1.jpg", "B/same.jpg"]]
    assert "caf" in found.model_dump_json()
    assert snapshot(root) == before


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("A/train/a.jpg A/test/a.jpg A/stray.jpg B/b.jpg", "train:A test:A train:A train:B"),
        ("train/A/a.jpg valid/A/a.jpg test/test/a.jpg", "train:A val:A"),
        ("train/A/a.jpg test/images/a.jpg", "train:A"),
        ("train/farm-1/A/a.jpg train/farm-2/A/a.jpg test/A/a.jpg", "train:A train:A test:A"),
        ("farm-1/A/a.jpg farm-2/B/a.jpg docs/one.jpg", "None:A None:B"),
        ("farm-1/A/a.jpg farm-2/export/A/a.jpg farm-2/export/stray.jpg", "None:A None:A"),
    ],
)
def test_stray_photos_and_folders_invent_no_class_and_undo_no_split(tmp_path, names, expected):
    found = [f"{side}:{label}" for _, side, label in read(lay_out(tmp_path, *names.split()))]
    assert sorted(found) == sorted(expected.split())


def test_a_test_folder_beside_farms_is_not_trained_on(tmp_path):
    with pytest.raises(cropfed.CropfedError, match="not a farm"):
        list_photos(lay_out(tmp_path, "farm-1/A/a.jpg", "farm-2/A/a.jpg", "test/A/a.jpg"))


def test_what_may_be_farms_gets_a_note(tmp_path, caplog):
    lay_out(tmp_path, *(f"{farm}/{name}/a.jpg" for farm in ("north", "south") for name in ("blight", "rust")))
    assert cropfed.inspect(tmp_path, partition="folders").classes == ["blight", "rust"] and not caplog.text
    assert cropfed.inspect(tmp_path).classes == ["north", "south"] and "--partition folders" in caplog.text
