"""The private folder through which a simulation hands its jobs to the server and its photos to the farms."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flwr.app import Context


@dataclass(frozen=True)
class Handover:
    folder: Path

    @staticmethod
    def of(context: "Context") -> "Handover":
        """`cropfed simulate` names the folder. Under a plain `flwr run`, the run's id does."""
        unnamed = Path(tempfile.gettempdir()) / f"cropfed-{context.run_id}"
        return Handover(Path(str(context.run_config.get("handover") or unnamed)))

    def job(self, name: str) -> Path:
        return self.folder / f"job-{name}.json"

    def holding(self, name: str, place: int) -> Path:
        return self.folder / f"holding-{name}-{place}.json"

    def outcome(self, name: str) -> Path:
        """Appears when the job has ended: empty, or with the reason why it failed."""
        return self.folder / f"outcome-{name}.txt"
