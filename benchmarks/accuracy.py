"""The accuracy tables of docs/figures.md: python benchmarks/accuracy.py DATA"""

import sys
import tempfile
from pathlib import Path
from statistics import fmean

import cropfed

SEEDS = (0, 1, 2)


def folds(data: Path, out: Path) -> None:
    print("| Recipe | Set | Mean | Seeds 0, 1 and 2 |\n| --- | --- | --- | --- |")
    for recipe in ("default", "accurate"):
        for name, groups in (("rice", None), ("potato", data / "potato-leaves.csv"), ("corn", None)):
            options = {"recipe": recipe, "folds": 5, "groups": groups, "overwrite": True}
            scores = [cropfed.train(data / name, out, seed=seed, **options).scores.accuracy for seed in SEEDS]
            each = ", ".join(f"{score:.2%}" for score in scores)
            print(f"| {recipe} | {name} | {fmean(scores):.2%} | {each} |", flush=True)


def skew(data: Path, out: Path) -> None:
    print("\n| Farms | Federated | Centralised | A farm alone |\n| --- | --- | --- | --- |")
    for farms in (1, 4, 50):
        result = cropfed.simulate(data / "rice", out, farms=farms, partition="dirichlet", alpha=0.1, overwrite=True)
        scores = (result.federated.accuracy, result.centralised.accuracy, result.comparison.alone_accuracy)
        print(f"| {farms} | {' | '.join(f'{score:.1%}' for score in scores)} |", flush=True)


def rice_paper(data: Path, out: Path) -> None:
    axes = {"splits": "random,grouped", "partitions": "iid,dirichlet"}
    print("\n| `rice-paper` | Accuracy |\n| --- | --- |")
    for cell in cropfed.compare(data / "rice", out, recipe="rice-paper", **axes).cells:
        print(f"| {cell.split}, {cell.partition} | {cell.accuracy:.1%} |")


if __name__ == "__main__":
    for table in (folds, skew, rice_paper):
        with tempfile.TemporaryDirectory() as folder:
            table(Path(sys.argv[1]), Path(folder))
