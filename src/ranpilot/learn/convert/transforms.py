"""The steps in front of an estimator. They work in float64, so that large offsets cost no precision."""

from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

from ranpilot.learn.convert.stock import add_stock
from ranpilot.learn.graph import Graph

_FUNCTIONS = {np.arcsinh: "Asinh", np.log: "Log", np.sqrt: "Sqrt", np.abs: "Abs", np.tanh: "Tanh"}


def add_transform(graph: Graph, x: str, step: Any) -> str:
    """Add one fitted step of a pipeline, from float32 to float32."""
    if step is None or isinstance(step, str) or hasattr(step, "fit_resample"):
        return x
    if isinstance(step, FunctionTransformer) and step.func in _FUNCTIONS:
        return graph.op(_FUNCTIONS[step.func], x)
    if isinstance(step, SimpleImputer) and not step.add_indicator and step.missing_values is np.nan:
        fills = step.statistics_.astype(np.float64)
        filled = graph.op("Where", graph.op("IsNaN", x), fills, x)
        return graph.columns(filled, np.flatnonzero(~np.isnan(fills)))
    if isinstance(step, FunctionTransformer) and step.func is np.log1p:
        values = graph.op("Log", graph.op("Add", graph.cast(x, np.float64), graph.double(1)))
    elif isinstance(step, StandardScaler):
        values = graph.op("Sub", graph.cast(x, np.float64), graph.double(step.mean_ if step.with_mean else 0))
        values = graph.op("Div", values, graph.double(step.scale_ if step.with_std else 1))
    elif isinstance(step, MinMaxScaler):
        values = graph.op("Mul", graph.cast(x, np.float64), graph.double(step.scale_))
        values = graph.op("Add", values, graph.double(step.min_))
        if step.clip:
            values = graph.op("Clip", values, *map(graph.double, step.feature_range))
    elif isinstance(step, PCA):
        spread = np.sqrt(step.explained_variance_).clip(min=np.finfo(float).eps) if step.whiten else 1
        values = graph.op("Sub", graph.cast(x, np.float64), graph.double(step.mean_))
        values = graph.op("MatMul", values, graph.double(step.components_.T / spread))
    else:
        return add_stock(graph, x, step)
    return graph.cast(values, np.float32)
