"""Runs a service model with ONNX Runtime and NumPy alone, on a CSV file with the model's input columns.

ranpilot compare service --policies learned --keep learned -o runs/service
ranpilot simulate service --seed 1 -o kpis.csv
python examples/onnx_alone.py runs/service/model kpis.csv

The graph is the predictor only: no rule answers for a row that is incomplete or far outside training.
"""

import csv
import json
import os
import sys
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

folder, table = Path(sys.argv[1]), Path(sys.argv[2])
manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))
if not manifest["onnx_runs_alone"]:
    sys.exit("This model is a rule, or needs ranpilot's steps around its graph.")

names = [entry["name"] for entry in manifest["inputs"]]
with table.open(newline="", encoding="utf-8") as file:
    features = np.array([[float(row[name]) for name in names] for row in csv.DictReader(file)], np.float32)

session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
(scores,) = session.run(["output"], {"features": features})
for best in scores.argmax(axis=1):
    print(manifest["parameters"]["classes"][best])
