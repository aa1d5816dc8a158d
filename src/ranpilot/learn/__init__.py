"""Estimators, search, nets and ONNX."""
