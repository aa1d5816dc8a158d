"""Talks to a server with KServe's own client, in that package's environment, and prints what it saw."""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

URL, ROWS = sys.argv[1], json.loads(sys.argv[2])
INSTANCES = [dict(zip(ROWS, row, strict=True)) for row in zip(*ROWS.values(), strict=True)]


async def ask_v1(client, instance, state):
    reply = await client.infer(URL, {"instances": [instance], "state": state}, model_name="mcs")
    return reply["predictions"][0]["decision"], reply["state"]


async def ask_v2(client, instance, state, binary=False):
    arrays = {name: np.array([value]) for name, value in instance.items()}
    inputs = []
    for name, values in (arrays | ({} if state is None else {"state": state})).items():
        inputs.append(InferInput(name, list(values.shape), "FP64"))
        inputs[-1].set_data_from_numpy(values, binary_data=binary)
    request = InferRequest("mcs", inputs, parameters={"binary_data_output": binary})
    reply = await client.infer(URL, request, model_name="mcs")
    return int(reply.get_output_by_name("decision").as_numpy()[0]), reply.get_output_by_name(
        "state"
    ).as_numpy()


async def main():
    seen = {"ready": [], "decisions": {}, "errors": []}
    for protocol, ask, ways in (("v1", ask_v1, {"v1": ()}), ("v2", ask_v2, {"v2": (), "v2 binary": (True,)})):
        async with InferenceRESTClient(RESTConfig(protocol=protocol, timeout=60)) as client:
            seen["ready"] += [await client.is_server_live(URL), await client.is_model_ready(URL, "mcs")]
            seen["ready"].append(protocol == "v1" or await client.is_server_ready(URL))
            for way, arguments in ways.items():
                state, seen["decisions"][way] = None, []
                for instance in INSTANCES:
                    decision, state = await ask(client, instance, state, *arguments)
                    seen["decisions"][way].append(decision)
            try:
                await ask(client, {"nothing": 1.0}, None)
            except Exception as error:
                seen["errors"].append(str(error))
    sys.stdout.write(json.dumps(seen) + "\n")


asyncio.run(main())
