"""Keeps a private Flower running for as long as its parent lives, and leaves nothing behind.

Run as `python -m cropfed.simulations.host FOLDER FLWR_RUN_ARGUMENTS...`. It starts a SuperLink on a
free loopback port and submits the app. When its standard input closes, which also happens if the
parent is killed outright, it ends every process below it and removes FOLDER.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

_LOOPBACK = "127.0.0.1"
_CONNECTION = "cropfed"
_START_SECONDS = 120


def end_descendants(root: psutil.Process, known: set[psutil.Process] | None = None) -> None:
    """Stop them all first, so that none starts another or slips away as an orphan; then kill them."""
    stopped: set[psutil.Process] = set()
    while fresh := (set(root.children(recursive=True)) | (known or set())) - stopped:
        for process in fresh:
            with contextlib.suppress(psutil.Error):
                process.suspend()
        stopped |= fresh
    for process in stopped:
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 10
    while any(map(_alive, stopped)) and time.monotonic() < deadline:
        time.sleep(0.01)
    psutil.wait_procs(stopped, timeout=0)


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _is_engine(process: psutil.Process) -> bool:
    try:
        return process.name().startswith("flwr-simulation")
    except psutil.Error:
        return False


def _start_flower(arguments: list[str], released: threading.Event) -> list[subprocess.Popen[bytes]]:
    with socket.create_server((_LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    home = Path(os.environ["FLWR_HOME"])
    home.mkdir()
    (home / "config.toml").write_text(f'[superlink.{_CONNECTION}]\naddress = "{_LOOPBACK}:{port}"\ninsecure = true\n')
    command = ["flower-superlink", "--insecure", "--simulation", "--host", _LOOPBACK, "--port", str(port)]
    link = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    deadline = time.monotonic() + _START_SECONDS
    while link.poll() is None and time.monotonic() < deadline and not released.wait(0.02):
        with contextlib.suppress(OSError), socket.create_connection((_LOOPBACK, port), timeout=1):
            command = ["flwr", "run", arguments[0], _CONNECTION, "--stream", *arguments[1:]]
            return [link, subprocess.Popen(command, stdin=subprocess.DEVNULL)]
    return []


def _main(folder: str, *arguments: str) -> None:
    released = threading.Event()

    def wait_for_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        released.set()

    threading.Thread(target=wait_for_parent, daemon=True).start()
    me = psutil.Process()
    known: set[psutil.Process] = set()  # Remembered, as a crash in the middle of the tree orphans those below.
    engines: set[psutil.Process] = set()  # Watched, as the SuperLink takes a minute to notice their death.
    try:
        running = _start_flower(list(arguments), released)
        while running and all(process.poll() is None for process in running) and not released.wait(0.5):
            known.update(me.children(recursive=True))
            engines = engines or set(filter(_is_engine, known))
            if not all(map(_alive, engines)):
                released.wait(2)  # Its last words are still on their way to the log.
                break
    finally:
        end_descendants(me, known)
        if released.is_set():
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
