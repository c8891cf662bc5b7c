"""Sends one instruction to many nodes and waits a bounded time for their replies."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flwr.app import Message
from flwr.serverapp import Grid

from cropfed.common.arrays import Arrays
from cropfed.common.messages import Instruction, Reply, decode, encode, size_of

_POLL_SECONDS = 0.01
_LONGEST_REASON = 300


@dataclass(frozen=True)
class Answer:
    reply: Reply
    arrays: Arrays
    bytes_up: int
    bytes_down: int


def wait_for_nodes(grid: Grid, wanted: int, timeout: float) -> list[int]:
    """The nodes that are there once `wanted` are, or when the time is up. Flower's own wait has no end."""
    deadline = time.monotonic() + timeout
    while len(nodes := sorted(grid.get_node_ids())) < wanted and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return nodes


def exchange(
    grid: Grid, nodes: Sequence[int], instruction: Instruction, state: Arrays, timeout: float
) -> Iterator[Answer | str]:
    """Each node's answer or the reason for none, in the order of `nodes`, so that sums are repeatable."""
    content = encode(instruction, state)
    messages = [Message(content, node, instruction.message_type, group_id=str(instruction.round)) for node in nodes]
    waiting = set(grid.push_messages(messages))
    deadline = time.monotonic() + timeout
    arrived: dict[int, Message] = {}
    for node in nodes:
        while node not in arrived and waiting:
            for message in grid.pull_messages(waiting):
                waiting.discard(message.metadata.reply_to_message_id)
                arrived[message.metadata.src_node_id] = message
            if node in arrived or time.monotonic() >= deadline:
                break
            time.sleep(_POLL_SECONDS)
        yield (_open(arrived.pop(node), size_of(content)) if node in arrived else f"no reply within {timeout:g} s")


def _open(message: Message, bytes_down: int) -> Answer | str:
    if message.has_error():
        # Flower wraps a worker's whole traceback in the reason; the last line holds the cause.
        last_line = (message.error.reason or "no reason given").strip().removesuffix("'>").strip().splitlines()[-1]
        return "it failed: " + re.sub(r"^.*Message: ", "", last_line)[:_LONGEST_REASON]
    try:
        reply, arrays = decode(Reply, message.content)
    except ValueError:
        return "its reply cannot be read"
    return Answer(reply, arrays, size_of(message.content), bytes_down)
