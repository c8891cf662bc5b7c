"""How time and memory grow: python benchmarks/scale.py RICE WORK

WORK keeps the drawn photos for the next time: 60,000 distinct leaves, and 200 of 12 megapixels. Leave the machine idle.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from contenders import empty_cache, run_cropfed, watch
from PIL import Image

from cropfed.photos.synthetic import CLASSES, draw_leaf, draw_leaves

_PART = 1500  # Leaves of each class. Ten parts make the large set.


def draw_part(work: Path, number: int) -> None:
    drawn = draw_leaves(work / f"part-{number}", _PART, seed=number)
    for kind in CLASSES:
        (work / "60,000" / kind).mkdir(parents=True, exist_ok=True)
        (drawn / kind).rename(work / "60,000" / kind / str(number))
    drawn.rmdir()


def draw_phone_photos(work: Path, kind: str) -> None:
    rng = np.random.default_rng(CLASSES.index(kind))
    grain = Image.fromarray(rng.integers(256, size=(3000, 4000, 3), dtype=np.uint8))  # For a real file's 3 MB.
    (work / "200 of 12 MP" / kind).mkdir(parents=True)
    for number in range(50):
        photo = Image.blend(draw_leaf(kind, rng).resize(grain.size), grain, 0.08)
        photo.save(work / "200 of 12 MP" / kind / f"{number}.jpg", quality=90)


def draw(work: Path) -> None:
    with ProcessPoolExecutor() as pool:
        list(pool.map(draw_part, [work] * 10, range(10)))
        list(pool.map(draw_phone_photos, [work] * 4, CLASSES))
    for kind in CLASSES:
        shutil.copytree(work / "60,000" / kind / "0", work / "6,000" / kind, copy_function=os.link)
    draw_leaves(work / "200", 50)


def commands(photos: Path) -> dict[str, str]:
    """Each with an empty feature cache."""
    with tempfile.TemporaryDirectory() as name:
        run, cells = Path(name, "run"), {}

        def shell(*arguments: str | Path) -> list[str | Path]:
            return [sys.executable, "-m", "cropfed", *arguments]

        def python(verb: str, *arguments: Path) -> list[str | Path]:
            return [sys.executable, "-c", f"import cropfed, sys; cropfed.{verb}(*sys.argv[1:])", *arguments]

        for label, command in {
            "inspect": shell("inspect", photos),
            "partition": shell("partition", photos, "--out", Path(name, "dealt")),
            "simulate": shell("simulate", photos, "--out", run),
            "cropfed.simulate": python("simulate", photos, Path(name, "again")),
            "cropfed.train": python("train", photos, Path(name, "other")),
            "compare": shell("compare", photos, "--out", Path(name, "grid"), "--partitions", "iid,dirichlet"),
            "predict": shell("predict", run, photos),
            "cropfed.predict": python("predict", run, photos),
            "evaluate": shell("evaluate", run, photos),
            "export": shell("export", run, "--out", Path(name, "model.tflite"), "--photos", photos),
        }.items():
            with empty_cache() as environment:
                quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                seconds, peak = watch(process := subprocess.Popen(command, env=environment, **quiet))
            assert process.returncode == 0, command
            cells[label] = f"{seconds:.1f} s" + (f", {peak:.2f} GB" if seconds > 1.5 else "")
    return cells


def main(rice: Path, work: Path) -> None:
    if not (work / "200").exists():
        draw(work)
    print("| Farms | Wall | Peak memory |\n" + "| --- " * 3 + "|")
    for farms in ("4", "100"):
        run = run_cropfed(rice, "--farms", farms)
        print(f"| {farms} | {run.seconds:.1f} s | {run.peak_gb:.2f} GB |", flush=True)
    sets = {name: commands(work / name) for name in ("200", "200 of 12 MP", "6,000", "60,000")}
    print(f"\n| Command | {' | '.join(sets)} |\n" + "| --- " * 5 + "|")
    for label in sets["200"]:
        print(f"| `{label}` | {' | '.join(cells[label] for cells in sets.values())} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
