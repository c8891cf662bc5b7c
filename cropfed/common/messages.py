"""What crosses between server and farm: a typed header and named arrays, with one encoder and one decoder."""

from typing import TypeVar

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from cropfed.common.arrays import Arrays
from cropfed.common.probes import Usage
from cropfed.common.recipe import Recipe
from cropfed.common.record import Record

HELLO = "hello"
SCORE = "score"
_MESSAGE_TYPES = {HELLO: "query", SCORE: "evaluate"}


class Instruction(Record):
    """`step` is HELLO, SCORE or one of the method's steps."""

    step: str
    round: int
    recipe: Recipe
    classes: list[str]
    job: str

    @property
    def message_type(self) -> str:
        return _MESSAGE_TYPES.get(self.step, "train")


class Reply(Record):
    """`count` is the number of photos behind the arrays. Nothing in a reply is per photo."""

    farm: str
    count: int
    usage: Usage


H = TypeVar("H", Instruction, Reply)


def encode(header: Instruction | Reply, arrays: Arrays) -> RecordDict:
    return RecordDict(
        {
            "header": ConfigRecord({"json": header.model_dump_json()}),
            "arrays": ArrayRecord({name: Array(array) for name, array in arrays.items()}),
        }
    )


def decode(kind: type[H], content: RecordDict) -> tuple[H, Arrays]:
    """Raises ValueError on anything malformed. Flower reads arrays with pickles turned off."""
    try:
        header = kind.model_validate_json(str(content.config_records["header"]["json"]))
        return header, {name: array.numpy() for name, array in content.array_records["arrays"].items()}
    except (KeyError, TypeError, EOFError, MemoryError) as error:
        raise ValueError(f"malformed message: {error!r}") from error


def size_of(content: RecordDict) -> int:
    return sum(record.count_bytes() for record in content.values())
