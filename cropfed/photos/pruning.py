"""Holds the feature cache to its size limit."""

import os
import time
from contextlib import suppress

from cropfed.common.errors import CropfedError
from cropfed.common.files import cache_folder

_USUAL_GB = 20
_IN_USE_SECONDS = 6 * 3600


def prune_features() -> None:
    """Deletes whole stores, the longest unused first. One used lately may be another run's, and stays."""
    try:
        limit = 1e9 * float(os.environ.get("CROPFED_CACHE_GB") or _USUAL_GB)
    except ValueError:
        raise CropfedError("CROPFED_CACHE_GB must be a number of gigabytes, such as 20.") from None
    stores = []
    for path in cache_folder("features").glob("*.sqlite"):
        with suppress(FileNotFoundError):  # Another run was quicker.
            stores.append((path.stat().st_mtime, path.stat().st_size, path))
    excess = sum(size for _, size, _ in stores) - limit
    for used, size, path in sorted(stores):
        if excess <= 0 or used > time.time() - _IN_USE_SECONDS:
            return
        for file in (path, path.with_name(f"{path.name}-journal")):
            file.unlink(missing_ok=True)
        excess -= size
