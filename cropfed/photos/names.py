"""When two spellings are the same class, and the order in which names are shown."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from cropfed.common.arrays import Array

_GAP = r"[\s_\-\u200b\ufeff]+"


def name_key(name: str) -> str:
    """Equal for names that differ only in case, spacing or Unicode form. "1-2" stays apart from "12"."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(_GAP, "", re.sub(rf"(?<=\d){_GAP}(?=\d)", "/", folded)) or folded


def class_list(spellings: Iterable[str]) -> list[str]:
    """Each class once, in its commonest spelling."""
    counts = Counter(unicodedata.normalize("NFC", spelling).strip() or spelling for spelling in spellings)
    chosen: dict[str, str] = {}
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        chosen.setdefault(name_key(spelling), spelling)
    return [chosen[key] for key in sorted(chosen)]


def class_places(names: Sequence[str], classes: Sequence[str]) -> Array:
    """Each name's place in `classes`, whatever its spelling; -1 where it is not there."""
    places = {name_key(name): place for place, name in enumerate(classes)}
    found = {name: places.get(name_key(name), -1) for name in set(names)}
    return np.array([found[name] for name in names], dtype=np.int64)


def natural_order(name: str) -> str:
    """Sorts farm-2 before farm-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.casefold())
