"""A run's progress on disk: the model after the last finished round, and the log of each round."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from cropfed.common.arrays import Arrays
from cropfed.common.errors import CropfedError
from cropfed.common.files import replacing, write_atomically
from cropfed.common.record import Record, parse_stored
from cropfed.common.result import Round


class Mark(Record):
    format: int = 1
    round: int
    fingerprint: str
    """Of the photos and their dealing, which a resumed run must share."""


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    @property
    def _state(self) -> Path:
        return self.folder / "state.safetensors"

    def exist(self) -> bool:
        return self._state.exists()

    def save(self, mark: Mark, state: Arrays, log: Round | None = None) -> None:
        """The log goes first: until the state follows, the round counts as not run."""
        self.folder.mkdir(exist_ok=True)
        if log:
            write_atomically(self._log(log.round), log.model_dump_json())
        with replacing(self._state) as draft:
            arrays = {name: np.ascontiguousarray(array) for name, array in state.items()}
            save_file(arrays, draft, {"cropfed": mark.model_dump_json()})

    def load(self) -> tuple[Mark, Arrays]:
        try:
            with safe_open(self._state, "numpy") as file:
                mark = parse_stored(Mark, (file.metadata() or {}).get("cropfed", ""), self._state)
                return mark, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise CropfedError(f"{self._state} is damaged. Start again with --overwrite.") from error

    def log(self, number: int) -> Round | None:
        path = self._log(number)
        try:
            return Round.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValueError as error:
            raise CropfedError(f"{path} is damaged. Start again with --overwrite.") from error

    def _log(self, number: int) -> Path:
        return self.folder / f"round-{number:05}.json"
