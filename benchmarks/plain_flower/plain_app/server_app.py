"""FedAvg over four farms."""

import json
import time
from itertools import pairwise
from pathlib import Path

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from plain_app.task import load_model

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config, clock = context.run_config, []
    result = FedAvg(min_train_nodes=4, min_evaluate_nodes=4, min_available_nodes=4).start(
        grid,
        ArrayRecord(load_model(config).get_weights()),
        num_rounds=config["rounds"],
        evaluate_fn=lambda *_: clock.append(time.perf_counter()),  # Called before round 1 and after each round.
    )
    summary = {
        "accuracy": result.evaluate_metrics_clientapp[config["rounds"]]["accuracy"],
        "round_seconds": [end - start for start, end in pairwise(clock)],
    }
    Path(config["result"]).write_text(json.dumps(summary))
