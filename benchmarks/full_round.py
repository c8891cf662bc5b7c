"""Times a round of method `full` beside the careful Flower app: python benchmarks/full_round.py PHOTOS

Both train the potato CNN on four farms, with no augmentation or validation, and score every round.
"""

import argparse
from pathlib import Path
from statistics import median

from contenders import run_cropfed, run_plain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--size", type=int, default=96)
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    photos, size, rounds = arguments.photos.resolve(), arguments.size, arguments.rounds

    options = (
        f"--model potatocnn --size {size} --rounds {rounds} --split random --no-baselines --set val_share=0".split()
    )
    runs = {
        "careful": run_plain(photos, keep_model=True, model="potatocnn", mode="RGB", size=size, rounds=rounds),
        "cropfed": run_cropfed(photos, *options),
        "cropfed, float32": run_cropfed(photos, *options, "--set", "precision=float32"),
    }
    seconds = {name: median(run.round_seconds[1:]) for name, run in runs.items()}
    print("| App | A later round | Times faster | Peak memory | Accuracy |\n| --- | --- | --- | --- | --- |")
    for name, run in runs.items():
        ratio = seconds["careful"] / seconds[name]
        print(f"| {name} | {seconds[name]:.1f} s | {ratio:.2f} | {run.peak_gb:.1f} GB | {run.accuracy:.1%} |")


if __name__ == "__main__":
    main()
