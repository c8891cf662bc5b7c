"""A real farm's photos, read for one run. They stay as they were found until the run is over."""

import hashlib
import logging
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from cropfed.client.edge.home import FarmHome
from cropfed.client.edge.policy import Policy
from cropfed.client.edge.register import Register, lot
from cropfed.client.edge.small_numbers import safe_to_use
from cropfed.client.holding import Holding
from cropfed.common.arrays import Array
from cropfed.common.errors import CropfedError, DeclinedError
from cropfed.common.files import write_atomically
from cropfed.common.messages import Instruction
from cropfed.common.record import Record
from cropfed.learning.examples import StoredPhotos
from cropfed.models.trunk import encoder_for
from cropfed.photos.collection import Collection, collect
from cropfed.photos.layout import list_photos, name_skipped
from cropfed.photos.names import class_places, name_key
from cropfed.report.text import counted

_VALIDATION_SHARE = 0.125
_log = logging.getLogger("cropfed")


class Visit(Record):
    key: str
    whole: Holding
    shared: Holding
    """What is left of `whole` after holding back small numbers."""
    used: dict[str, list[str]]
    """What the register will remember, once something has left."""
    notes: list[str]


def visit_for(home: FarmHome, instruction: Instruction, policy: Policy, *, keep: bool = True) -> Visit:
    """The instruction's recipe must name the farm's own trunk."""
    # These do not change which photos are used, and may change when a run is resumed.
    free = {"rounds", "patience", "quorum", "round_timeout", "farms"}
    about = instruction.model_dump_json(include={"run", "classes"}) + instruction.recipe.model_dump_json(exclude=free)
    key = hashlib.sha256(f"{about} {policy.few}".encode()).hexdigest()
    if (visit := last_visit(home)) and visit.key == key:
        return visit
    visit = _read_photos(home, instruction, policy, key)
    if keep:
        for note in visit.notes:
            _log.warning(note)
        write_atomically(home.visit, visit.model_dump_json(), secret=True)
    return visit


def last_visit(home: FarmHome) -> Visit | None:
    with suppress(OSError, ValueError):
        status = home.visit.stat()
        return _parsed(home.visit, status.st_mtime_ns, status.st_ino)
    return None


def remember_use(home: FarmHome, visit: Visit) -> None:
    register = Register.read(home.register)
    if (last_used := register.last_used | visit.used) != register.last_used:
        register.model_copy(update={"last_used": last_used}).write(home.register)


@lru_cache(maxsize=1)
def _parsed(path: Path, *_version: int) -> Visit:
    return Visit.model_validate_json(path.read_bytes())


def _read_photos(home: FarmHome, instruction: Instruction, policy: Policy, key: str) -> Visit:
    settings, recipe, encoder = home.settings(), instruction.recipe, encoder_for(instruction.recipe)
    try:
        photos = collect(list_photos(settings.photos, classes=instruction.classes), [encoder], settings.groups)
    except CropfedError as error:
        raise DeclinedError("its photos cannot be read. `cropfed farm check` on the farm says why") from error
    register = Register.read(home.register).with_photos(photos, policy.held_out)
    register.write(home.register)

    labels = class_places([photo.label for photo in photos.photos], instruction.classes)
    units = np.array([register.units[digest] for digest in photos.digests])
    everything = StoredPhotos(
        store=encoder.store,
        digests=photos.digests,
        classes=[instruction.classes[label] for label in labels],
        units=units.tolist(),
    )
    test = np.isin(units, list(register.held_out))
    sides = {"train": ~test, "val": np.zeros_like(test), "test": test}
    whole = Holding(
        name=settings.name,
        ledger=home.ledger,
        masks=home.masks,
        **{side: everything.only((flags & (labels >= 0)).tolist()) for side, flags in sides.items()},
    )
    unknown = sorted({photo.label for photo, label in zip(photos.photos, labels, strict=True) if label < 0})
    notes = [f"Skipped {each.path}: {each.reason}." for each in name_skipped(photos.root, photos.skipped)[:20]]
    notes += [f"Left out the folder '{name}', which is not on the server's list of classes." for name in unknown]
    if recipe.private:  # Noise covers small numbers, and a threshold on a count would not be inside ε.
        return Visit(key=key, whole=whole, shared=whole, used={}, notes=notes)
    shared, used, held_back = _hold_back(whole, register, policy.few)
    if recipe.validation_share:
        shared = _with_validation(shared, _validating(photos, units), policy.few)
    return Visit(key=key, whole=whole, shared=shared, used=used, notes=notes + held_back)


def _validating(photos: Collection, units: Array) -> set[int]:
    """The share is the farm's own: by varying it, a server could make two runs differ by one unit."""
    given = {unit for unit, photo in zip(units.tolist(), photos.photos, strict=True) if photo.side == "val"}
    if given and any(photo.side == "test" for photo in photos.photos):
        return given
    return {unit for unit in units.tolist() if lot(f"validation {unit}") < _VALIDATION_SHARE}


def _with_validation(holding: Holding, chosen: set[int], few: int) -> Holding:
    train, val = (
        holding.train.only([(unit in chosen) == side for unit in holding.train.units]) for side in (False, True)
    )
    enough = min(len(set(train.units)), len(set(val.units))) >= few
    return holding.model_copy(update={"train": train, "val": val}) if enough else holding


def _hold_back(whole: Holding, register: Register, few: int) -> tuple[Holding, dict[str, list[str]], list[str]]:
    used, notes = dict[str, list[str]](), []

    def safe(bucket: str, digests: set[str], described: str) -> set[str]:
        kept = safe_to_use(digests, set(register.last_used.get(bucket, ())), register.units, few)
        used[bucket] = sorted(kept)
        if kept != digests:
            why = "this run would differ from the last by" if kept else "there are"
            notes.append(
                f"Held back {counted(len(digests - kept), 'photo')} {described}: {why} fewer than {few} units, which "
                "a sum without noise could give away. Add photos, or lower `few` in policy.yaml."
            )
        return kept

    by_class = defaultdict(set)
    for digest, name in zip(whole.train.digests, whole.train.classes, strict=True):
        by_class[name].add(digest)
    kept = {name: safe(f"class {name_key(name)}", digests, f"of '{name}'") for name, digests in by_class.items()}
    pairs = zip(whole.train.digests, whole.train.classes, strict=True)
    train = whole.train.only([digest in kept[name] for digest, name in pairs])
    test = whole.test.only([bool(kept.get(name)) for name in whole.test.classes])
    scored = safe("scores", set(test.digests), "from the scores") if test.digests else set()
    sides = {"train": train, "test": test.only([digest in scored for digest in test.digests])}
    return whole.model_copy(update=sides), used, notes
