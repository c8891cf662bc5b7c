"""`cropfed server start`: the link behind its gate, the ServerApp, and the courier, in one process."""

import logging
import threading
import time
from contextlib import suppress

from flwr.app import Context, RecordDict

from cropfed.common.address import Address
from cropfed.common.errors import CropfedError
from cropfed.common.files import write_atomically
from cropfed.common.locks import sole_holder
from cropfed.server.app import app
from cropfed.server.hosting import certificates, enrolment
from cropfed.server.hosting.courier import Courier
from cropfed.server.hosting.gate import Gate
from cropfed.server.hosting.grid import LinkGrid
from cropfed.server.hosting.home import FarmStatus, ServerHome, ServerStatus
from cropfed.server.hosting.link import Link
from cropfed.server.hosting.listener import listening, where_to_listen

_TICK_SECONDS = 0.05
_RENEW_DAYS = 60
_log = logging.getLogger("cropfed")


class Server:
    def __init__(self, home: ServerHome, listen: Address | None = None) -> None:
        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        self._home, self._listen, self._status = home, listen, home.status()
        self.link = Link(home)
        self._grid = LinkGrid(self.link)
        delivered = {key: farm.model for key, farm in self._status.farms.items()}
        self._courier = Courier(self.link, self._grid, delivered)

    def run(self) -> None:
        """Until it is interrupted. A job that was under way when the server last ended carries on."""
        home = self._home
        with sole_holder(home.lock, f"The server in {home.path} is running already."):
            home.handover.folder.mkdir(exist_ok=True)
            context = Context(self.link.run.run_id, 0, {}, RecordDict(), {"handover": str(home.handover.folder)})
            threading.Thread(target=app, args=(self._grid, context), daemon=True).start()
            while True:
                self._listen_until_changed()

    def _listen_until_changed(self) -> None:
        home = self._home
        if certificates.days_left(home.certificate) < _RENEW_DAYS:
            with home.editing() as settings:
                enrolment.renew(home, settings)
        basis, days = self._basis(), certificates.days_left(home.certificate) - _RENEW_DAYS + 1
        renew_at = time.time() + days * 86400
        with listening(Gate(self.link), home.certificate, self._addresses()) as listener:
            _log.info("Farms can connect to %s.", self.link.settings().address)
            while self._basis() == basis and time.time() < renew_at:
                if not listener.is_alive():
                    raise CropfedError("The server stopped listening. Start it again.")
                self._grid.sweep()
                self._courier.look()
                self._note_status()
                time.sleep(_TICK_SECONDS)

    def _basis(self) -> object:
        return self.link.settings().address, self._home.certificate.stat().st_mtime_ns

    def _addresses(self) -> set[Address]:
        if self._listen:
            return {self._listen}
        settings, farms = self.link.settings(), self._status.farms
        unaware = any(farms.get(key, FarmStatus()).heard != settings.address for key in settings.farms.values())
        dialled = (settings.address, settings.former if unaware else None)
        return {where_to_listen(Address.parse(each)) for each in dialled if each}

    def _note_status(self) -> None:
        farms, courier = {}, self._courier
        for key, member in self.link.members().items():
            before, online = self._status.farms.get(key, FarmStatus()), self.link.is_online(member)
            if online != before.online:
                _log.info("%s is %s.", member.name, "online" if online else "offline")
            farms[key] = FarmStatus(
                online=online,
                last_seen=time.time() if online != before.online else before.last_seen,
                heard=member.heard or before.heard,
                model=courier.delivered.get(key),
                problem=courier.problems.get(key),
            )
        if (status := ServerStatus(farms=farms, delivering=courier.job and courier.job.name)) != self._status:
            self._status = status
            with suppress(OSError):  # A full disk must not take the server down.
                write_atomically(self._home.status_file, status.model_dump_json())
