"""The ClientApp."""

from flwr.app import Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from cropfed.client.farm import answer
from cropfed.client.holding import Holding
from cropfed.common.errors import CropfedError
from cropfed.common.handover import Handover
from cropfed.common.messages import Instruction, decode, encode

app = ClientApp()


@app.query()
@app.train()
@app.evaluate()
def respond(message: Message, context: Context) -> Message:
    instruction, state = decode(Instruction, message.content)
    path = Handover.of(context).holding(instruction.job, int(context.node_config["partition-id"]))
    try:
        reply, arrays = answer(Holding.model_validate_json(path.read_bytes()), instruction, state)
    except CropfedError as error:
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, str(error)), reply_to=message)
    return Message(encode(reply, arrays), reply_to=message)


@app.query("size")
def federation_size(message: Message, context: Context) -> Message:
    """Flower tells a simulated node how many there are, but not the server."""
    size = MetricRecord({"nodes": int(context.node_config["num-partitions"])})
    return Message(RecordDict({"size": size}), reply_to=message)
