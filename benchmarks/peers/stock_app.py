"""A straightforward port to stock Flower: `FedAvg.start` and `model.fit`."""

import json
import time
from pathlib import Path

import digits
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

client = ClientApp()
server = ServerApp()


def _model(arrays):
    model = digits.build()
    model.set_weights(arrays.to_numpy_ndarrays())
    return model


@client.train()
def train(message, context):
    (x, y), _ = digits.site_rows(context.run_config["data"], context.node_config["number"])
    model = _model(message.content["arrays"])
    model.fit(x, y, epochs=digits.EPOCHS, batch_size=digits.BATCH, verbose=0)
    count = MetricRecord({"num-examples": len(x)})
    content = RecordDict({"arrays": ArrayRecord(model.get_weights()), "metrics": count})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message, context):
    _, (x, y) = digits.site_rows(context.run_config["data"], context.node_config["number"])
    loss, accuracy = _model(message.content["arrays"]).evaluate(x, y, verbose=0)
    metrics = MetricRecord({"loss": loss, "accuracy": accuracy, "num-examples": len(x)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid, context):
    model, rows = digits.build(), digits.server_rows(context.run_config["data"])
    result = {"times": []}

    def score(_, arrays):
        model.set_weights(arrays.to_numpy_ndarrays())
        result["accuracy"] = model.evaluate(*rows, verbose=0)[1]
        result["times"].append(time.time())
        return MetricRecord({"accuracy": result["accuracy"]})

    FedAvg().start(grid, ArrayRecord(model.get_weights()), digits.ROUNDS, evaluate_fn=score)
    out = Path(context.run_config["out"])
    model.save(out / "model.keras")
    (out / "result.json").write_text(json.dumps(result))
