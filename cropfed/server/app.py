"""The ServerApp."""

import itertools
import time
import traceback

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
    """Run jobs 1, 2, ... as they are handed over. Whoever started Flower ends it."""
    handover = Handover.of(context)
    for name in map(str, itertools.count(1)):
        while not handover.job(name).exists():
            time.sleep(0.01)
        failure = ""
        try:
            Federation(grid, Job.model_validate_json(handover.job(name).read_bytes())).run()
        except CropfedError as error:
            failure = str(error)
        except Exception as error:
            traceback.print_exc()
            failure = f"The server failed: {type(error).__name__}: {error}"
        write_atomically(handover.outcome(name), failure)
