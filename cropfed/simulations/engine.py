"""Starts Flower's simulation engine the way `flwr run` does, and hands it jobs."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self

from cropfed.common.bundle import thin_app
from cropfed.common.errors import CropfedError, needs_full_install
from cropfed.common.files import cache_folder, write_atomically
from cropfed.common.handover import Handover
from cropfed.simulations.isolation import cluster_environment, flower_environment
from cropfed.simulations.workers import Workers

if TYPE_CHECKING:
    from cropfed.server.job import Job

# Ray keeps sockets about 75 characters below its folder, and a socket's path may have 103.
_LONGEST_TEMP_PATH = 10
_LOG_LINES = 12


class Engine(Protocol):
    """Something with a running Flower simulation."""

    handover: Handover

    def submit(self, job: "Job") -> None: ...

    def wait(self, job: "Job", meanwhile: Callable[[], None]) -> None:
        """Return when the job is done; call `meanwhile` now and then until it is."""


class OwnEngine:
    """Flower starts in the background on entry, so the photos can be read in the meantime."""

    def __init__(self, farms: int, workers: Workers) -> None:
        if importlib.util.find_spec("ray") is None:
            raise needs_full_install("A simulation")
        self._farms, self._workers = farms, workers

    def __enter__(self) -> Self:
        too_long = os.name == "posix" and len(tempfile.gettempdir()) > _LONGEST_TEMP_PATH
        # A cluster's workers must see the folder, and they share the cache.
        parent = cache_folder("clusters") if self._workers.cluster else "/tmp" if too_long else None
        folder = Path(tempfile.mkdtemp(prefix="cropfed-", dir=parent))
        self.handover, self._log = Handover(folder), folder / "flower.log"
        app = folder / "app"
        app.mkdir()
        (app / "pyproject.toml").write_text(thin_app(str(folder)), "utf-8")
        arguments = [
            str(folder),
            str(app),
            "--federation-config",
            self._workers.federation_config(self._farms),
        ]
        with self._log.open("wb") as log:
            self._host = subprocess.Popen(
                [sys.executable, "-m", "cropfed.simulations.host", *arguments],
                cwd=folder,
                env=flower_environment(folder, self._workers.threads) | cluster_environment(self._workers.cluster),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                # Ctrl-C must not reach it: it has to outlive this process to clean up.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._host.stdin and not self._host.stdin.closed:
            self._host.communicate()  # Closes its input, which tells it to end Flower, and waits.
        shutil.rmtree(self.handover.folder, ignore_errors=True)

    def alive(self) -> bool:
        return self._host.poll() is None

    def submit(self, job: "Job") -> None:
        write_atomically(self.handover.job(job.name), job.model_dump_json())

    def wait(self, job: "Job", meanwhile: Callable[[], None]) -> None:
        outcome = self.handover.outcome(job.name)
        while not outcome.exists():
            if not self.alive():
                last_lines = self._log.read_text("utf-8", "replace").splitlines()[-_LOG_LINES:]
                raise CropfedError(
                    "Flower stopped before the run was done. If memory ran out, use fewer --workers; "
                    "--resume carries on. Its last words:\n" + "\n".join(last_lines)
                )
            meanwhile()
            time.sleep(0.02)
        if failure := outcome.read_text("utf-8"):
            raise CropfedError(failure)
