"""Checks on replies. Flower's own averaging takes NaN, wrong shapes and absurd counts as they come."""

import numpy as np

from cropfed.common.arrays import Arrays, Shapes, shapes_of

# Far above any real weight or moment, and far enough below float32's range to be squared.
_LARGEST = 1e12


def array_problem(arrays: Arrays, expected: Shapes) -> str | None:
    if arrays.keys() != expected.keys():
        return "it sent other arrays than those asked for"
    for name, shape in shapes_of(arrays).items():
        array = arrays[name]
        if shape != expected[name]:
            return f"'{name}' has the shape {shape}, not {expected[name]}"
        if array.dtype.kind not in "fiu":
            return f"'{name}' does not hold real numbers"
        if not np.isfinite(array).all():
            return f"'{name}' holds values that are not finite"
        if max(float(array.max()), -float(array.min())) > _LARGEST:
            return f"'{name}' holds values above {_LARGEST:g}"
    return None


def count_problem(count: int, least: int, most: int) -> str | None:
    if least <= count <= most:
        return None
    return f"it claims {count} photos, not " + (f"{most}" if least == most else f"{least} to {most}")


def tally_problem(counts: Arrays, count: int) -> str | None:
    classes = len(counts["confusion"])
    totals = {"confusion": count, "positives": count, "negatives": count * (classes - 1)}
    if any((array < 0).any() for array in counts.values()):
        return "its scores hold negative counts"
    if any(counts[name].sum() != total for name, total in totals.items()):
        return "its scores do not add up to its count"
    return None
