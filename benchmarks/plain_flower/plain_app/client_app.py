"""Train and evaluate on one farm's photos."""

import keras
import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from plain_app.task import load_data, load_model

app = ClientApp()
kept = {}


def model_for(message: Message, context: Context) -> keras.Model:
    if not context.run_config["keep-model"]:
        keras.backend.clear_session()
        model = load_model(context.run_config)
    else:
        if not kept:
            model = load_model(context.run_config)
            model.optimizer.build(model.trainable_variables)
            kept.update(model=model, optimiser=[variable.numpy() for variable in model.optimizer.variables])
        model = kept["model"]
        model.optimizer.set_weights(kept["optimiser"])  # Workers are shared between farms.
    model.set_weights(message.content["arrays"].to_numpy_ndarrays())
    return model


def data_for(context: Context) -> tuple[np.ndarray, ...]:
    run, node = context.run_config, context.node_config
    return load_data(run["photos"], run["size"], run["mode"], node["partition-id"], node["num-partitions"])


@app.train()
def train(message: Message, context: Context) -> Message:
    model, (x, y, _, _), config = model_for(message, context), data_for(context), context.run_config
    history = model.fit(x, y, epochs=config["epochs"], batch_size=config["batch-size"], verbose=0).history
    metrics = MetricRecord({"num-examples": len(y), "loss": history["loss"][-1]})
    return Message(RecordDict({"arrays": ArrayRecord(model.get_weights()), "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, (_, _, x, y) = model_for(message, context), data_for(context)
    loss, accuracy = model.evaluate(x, y, verbose=0)
    metrics = MetricRecord({"num-examples": len(y), "loss": loss, "accuracy": accuracy})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
