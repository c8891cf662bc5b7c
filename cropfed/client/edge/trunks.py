"""The trunks that a farm trusts: those in its kit, and those that its owner approved. Others are never loaded."""

import hashlib
import shutil
from pathlib import Path

from cropfed.client.edge.home import FarmHome
from cropfed.common.errors import CropfedError, DeclinedError
from cropfed.common.files import sha256_of, write_atomically
from cropfed.common.limits import MAX_TRUNK_BYTES
from cropfed.models.shipping import digest_in


def approved(home: FarmHome, name: str) -> Path | None:
    path = home.trunks / name
    return path if path.is_file() and sha256_of(path) == digest_in(name) else None


def store(folder: Path, name: str, content: bytes) -> None:
    if len(content) > MAX_TRUNK_BYTES or hashlib.sha256(content).hexdigest() != digest_in(name):
        raise DeclinedError("the trunk is not the file that its name says")
    folder.mkdir(exist_ok=True)
    write_atomically(folder / name, content)


def set_aside(home: FarmHome, name: str, content: bytes) -> None:
    """Only the latest offer is kept, so a server cannot fill the disk."""
    shutil.rmtree(home.offered, ignore_errors=True)
    store(home.offered, name, content)


def on_offer(home: FarmHome) -> Path | None:
    return next(home.offered.glob("[!.]*"), None)


def approve(home: FarmHome, sha256: str | None) -> str:
    """Returns the trunk's name."""
    home.settings()
    if (offer := on_offer(home)) is None:
        raise CropfedError("No trunk waits for approval. The server offers one when a run needs it.")
    if sha256 is not None and (len(sha256) < 8 or not digest_in(offer.name).startswith(sha256.lower())):
        raise CropfedError(f"The trunk on offer is {offer.name}. Give 8 or more digits of its SHA-256.")
    store(home.trunks, offer.name, offer.read_bytes())
    offer.unlink()
    return offer.name
