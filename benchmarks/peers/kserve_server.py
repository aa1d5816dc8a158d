"""KServe's Python server around a service model's `model.onnx`, tuned for speed: one thread, no logging.

`ModelServer.start` listens on every address, so its application is run here on a loopback socket instead.
"""

import json
import logging
import socket
import sys
from pathlib import Path

folder = Path(sys.argv.pop())  # KServe parses the arguments when it is imported

import kserve  # noqa: E402
import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
import uvicorn  # noqa: E402
from kserve.model_server import app  # noqa: E402
from kserve.protocol.rest.server import RESTServer  # noqa: E402


class Service(kserve.Model):
    def __init__(self):
        super().__init__("service")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        self.classes = json.loads((folder / "manifest.json").read_text())["parameters"]["classes"]
        self.ready = True

    def decide(self, features):
        (scores,) = self.session.run(None, {"features": np.asarray(features, dtype=np.float32)})
        return [self.classes[best] for best in scores.argmax(axis=1)], scores.max(axis=1).tolist()

    async def predict(self, payload, headers=None):
        if isinstance(payload, dict):
            pairs = zip(*self.decide(payload["instances"]), strict=True)
            return {"predictions": [{"decision": name, "confidence": score} for name, score in pairs]}
        names, scores = self.decide(np.column_stack([tensor.as_numpy() for tensor in payload.inputs]))
        outputs = [
            kserve.InferOutput("decision", [len(names)], "BYTES", names),
            kserve.InferOutput("confidence", [len(names)], "FP64", scores),
        ]
        return kserve.InferResponse(payload.id or "0", self.name, outputs)


server = kserve.ModelServer(enable_grpc=False, enable_latency_logging=False)
server.register_model(Service())
RESTServer(
    "kserve.model_server:app", server.dataplane, server.model_repository_extension, 0
).create_application()
logging.disable(logging.INFO)
listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"Serving on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False)).run([listener])
