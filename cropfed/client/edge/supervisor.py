"""Keeps a farm's SuperNode running and connected, whatever ends it or leaves it stuck."""

import logging
import os
import subprocess
import sys
import time
from contextlib import suppress

from cropfed.client.edge.contact import ContactError, contact
from cropfed.client.edge.home import FarmHome
from cropfed.common.blas import ONE_THREAD
from cropfed.common.locks import sole_holder

_LOOK_SECONDS = 30
_LONGEST_PAUSE = 10
_START_SECONDS = 120  # A small board needs much of this to load Flower.
_log = logging.getLogger("cropfed")


def run_farm(home: FarmHome) -> None:
    """Until it is interrupted."""
    home.settings()
    with sole_holder(home.lock, f"The farm in {home.path} is running already."):
        pause, complaint = 0.5, ""
        while True:
            started = time.monotonic()
            try:
                contact(home)
            except ContactError as error:
                if complaint != str(error):
                    _log.warning("%s Trying again.", complaint := str(error))
            else:
                complaint = ""
                _run_node(home)
            pause = 0.5 if time.monotonic() - started > _LONGEST_PAUSE else min(1.5 * pause, _LONGEST_PAUSE)
            time.sleep(pause)


def _run_node(home: FarmHome) -> None:
    """Returns when the node has ended, is stuck, or has to start afresh for a change that the owner made."""
    settings, basis = home.settings(), _basis(home)
    _log.info("%s is connected to %s.", settings.name, settings.address)
    environment = {"CROPFED_CACHE": str(home.cache)} | ONE_THREAD | os.environ
    command = [sys.executable, "-P", "-m", "cropfed.client.edge.node", str(home.path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as node:
        try:
            started = looked = time.monotonic()
            was_online = False
            while _basis(home) == basis:
                with suppress(subprocess.TimeoutExpired):
                    _log.warning("The SuperNode ended (%s). It will start again.", _cause(node.wait(0.5)))
                    return
                if time.monotonic() - looked > _LOOK_SECONDS:
                    with suppress(ContactError):
                        online = contact(home).online
                        if not online and (was_online or time.monotonic() - started > _START_SECONDS):
                            _log.warning("The server no longer hears the SuperNode. It will start again.")
                            return
                        was_online = online
                    looked = time.monotonic()
        finally:
            node.kill()


def _basis(home: FarmHome) -> object:
    settings = home.settings()
    return settings.address, settings.key, settings.authority, sorted(home.trunks.glob("[!.]*"))


def _cause(status: int) -> str:
    return "killed, perhaps for lack of memory" if status == -9 else f"status {status}"
