"""Writes fitted estimators as ONNX nodes, one family a file. `ranpilot.learn.export` is the way in."""
