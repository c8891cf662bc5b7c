"""The ServerApp."""

import time
import traceback
from contextlib import suppress

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from cropfed.common.errors import CropfedError
from cropfed.common.files import write_atomically
from cropfed.common.handover import Handover
from cropfed.server.job import Job
from cropfed.server.rounds import Federation

app = ServerApp()


@app.main()
def serve(grid: Grid, context: Context) -> None:
    """Run jobs as they are handed over. Whoever started Flower ends it."""
    handover, failures = Handover.of(context), dict[str, str]()
    while True:
        for name in handover.waiting_jobs():
            with suppress(OSError):  # The job was withdrawn, or the disk is full. It is never run a second time.
                if name not in failures:
                    failures[name] = _failure_of(grid, handover.job(name).read_bytes())
                write_atomically(handover.outcome(name), failures[name])
        time.sleep(0.02)


def _failure_of(grid: Grid, text: bytes) -> str:
    try:
        job = Job.model_validate_json(text)
        job.require_wanted()
        Federation(grid, job).run()
    except CropfedError as error:
        return str(error)
    except OSError as error:
        return f"The server could not write the run: {error}. Mend that, then add --resume."
    except Exception as error:
        traceback.print_exc()
        return f"The server failed: {type(error).__name__}: {error}"
    return ""
