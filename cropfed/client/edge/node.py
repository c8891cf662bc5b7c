"""Flower's SuperNode, with the installed ClientApp inside it. Run as `python -m cropfed.client.edge.node DIR`.

Flower would unpack whatever app the server names and start it for each message. Here there is no SuperExec and no
port to start one through: the server's bundle is never unpacked, and the run's settings are never read.
"""

import logging
import math
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.common.constant import ISOLATION_MODE_PROCESS
from flwr.supercore.object_store import ObjectStore, ObjectStoreFactory
from flwr.supernode import start_client_internal as supernode
from flwr.supernode.nodestate import NodeStateFactory
from flwr.supernode.nodestate.in_memory_nodestate import InMemoryNodeState

from cropfed.client.app import app
from cropfed.client.edge.doorman import refusal
from cropfed.client.edge.home import FarmHome
from cropfed.client.edge.sent_log import log_sent
from cropfed.common.handshake import load_key
from cropfed.common.logs import log_to_stderr
from cropfed.common.parcels import pack, unpack

# Through a cut this long, a finished reply is kept and sent. After it, the supervisor looks for the server again.
_RETRY_SECONDS = 90


class _Resident(InMemoryNodeState):
    """Answers a message at the moment when the SuperNode would begin to wait for another process to."""

    def __init__(self, store: ObjectStore, home: FarmHome) -> None:
        super().__init__(store)
        self._home = home

    def create_task(self, *_: Any, **__: Any) -> int:
        return 1  # Nothing is launched, and a record for each message would pile up.

    def get_messages_legacy(self, **_: Any) -> Sequence[Message]:
        for envelope in super().get_messages_legacy(is_reply=False):
            self.record_message_processing_start(envelope.metadata.message_id)
            self.store_message(pack(self._reply_to(envelope), self.object_store))
            self.record_message_processing_end(envelope.metadata.message_id)
        return super().get_messages_legacy(is_reply=True)

    def _reply_to(self, envelope: Message) -> Message:
        message = unpack(envelope, self.object_store, math.inf) or envelope
        self.object_store.delete(envelope.metadata.message_id)
        context = Context(message.metadata.run_id, self.get_node_id(), {"home": str(self._home.path)}, RecordDict(), {})
        try:
            reply = app(message, context)
        except Exception as error:
            reply = refusal(error, message)
        log_sent(self._home.sent_log, message, reply)  # If this fails, the node ends and nothing is sent.
        return reply


def _end_with_supervisor() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _main(folder: str) -> None:
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    log_to_stderr()
    logging.getLogger("flwr").setLevel(logging.ERROR)
    home, stores = FarmHome(Path(folder)), ObjectStoreFactory()
    settings, states = home.settings(), NodeStateFactory(stores)
    states.state_instance, key = _Resident(stores.store(), home), load_key(settings.key)
    vars(supernode)["get_fused_config_from_fab"] = lambda *_: {}  # It would open the bundle for its settings.
    supernode.start_client_internal(
        state_factory=states,
        server_address=settings.address,
        node_config={},
        root_certificates=settings.authority.encode(),
        insecure=False,
        authentication_keys=(key, key.public_key()),
        max_wait_time=_RETRY_SECONDS,
        isolation=ISOLATION_MODE_PROCESS,
    )


if __name__ == "__main__":
    _main(*sys.argv[1:])
