"""A run's progress on disk: the latest model, the best one, and the log of each round."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from cropfed.common.arrays import Arrays
from cropfed.common.errors import CropfedError
from cropfed.common.files import replacing, write_atomically
from cropfed.common.record import Record, parse_stored
from cropfed.common.result import Round
from cropfed.learning.stopping import Best

_MEMORY = "server/"


class Mark(Record):
    format: int = 1
    round: int
    fingerprint: str
    """Of the photos and their dealing, which a resumed run must share."""
    best: Best = Best()


@dataclass(frozen=True)
class Checkpoint:
    mark: Mark
    state: Arrays
    memory: Arrays = field(default_factory=dict)
    """The strategy's own."""


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    def exist(self) -> bool:
        return bool(self._saved())

    def save(self, checkpoint: Checkpoint, log: Round | None = None) -> None:
        """The log goes first: until the state follows, the round counts as not run."""
        mark = checkpoint.mark
        self.folder.mkdir(exist_ok=True)
        if log:
            write_atomically(self._log(log.round), log.model_dump_json())
        arrays = checkpoint.state | {_MEMORY + name: array for name, array in checkpoint.memory.items()}
        with replacing(self._state(mark.round)) as draft:
            contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
            save_file(contiguous, draft, {"cropfed": mark.model_dump_json()})
        for path in set(self._saved()) - {self._state(mark.round), self._state(mark.best.round)}:
            path.unlink()

    def load(self, number: int | None = None) -> Checkpoint:
        """The latest, or the best by its round."""
        path = self._saved()[-1] if number is None else self._state(number)
        try:
            with safe_open(path, "numpy") as file:
                mark = parse_stored(Mark, (file.metadata() or {}).get("cropfed", ""), path)
                state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, FileNotFoundError) as error:
            raise CropfedError(f"{path} is missing or damaged. Start again with --overwrite.") from error
        memory = {name.removeprefix(_MEMORY): state.pop(name) for name in list(state) if name.startswith(_MEMORY)}
        return Checkpoint(mark, state, memory)

    def log(self, number: int) -> Round | None:
        path = self._log(number)
        try:
            return Round.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValueError as error:
            raise CropfedError(f"{path} is damaged. Start again with --overwrite.") from error

    def ledger(self, place: int) -> Path:
        """A simulated farm has no disk of its own, so its ledger lies here, where a resumed run finds it."""
        return self.folder / f"ledger-{place + 1}.json"

    def _saved(self) -> list[Path]:
        return sorted(self.folder.glob("state-*.safetensors"))

    def _state(self, number: int) -> Path:
        return self.folder / f"state-{number:05}.safetensors"

    def _log(self, number: int) -> Path:
        return self.folder / f"round-{number:05}.json"
