"""Looks inside an ONNX file before it runs, and refuses what a saved model must not hold.

Importing the `onnx` package takes over a second, which loading a model cannot spare. So this module
declares just the fields of onnx.proto that lead to an operator or a tensor; protobuf skips the rest.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ranpilot.core.errors import ModelError

_STANDARD_DOMAINS = {b"", b"ai.onnx.ml"}
_FIELD = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"bytes": _FIELD.TYPE_BYTES, "int": _FIELD.TYPE_INT64}
FIELDS = {
    "ModelProto": {"graph": (7, "GraphProto"), "functions": (25, "FunctionProto")},
    "FunctionProto": {"node": (7, "NodeProto"), "attribute_proto": (11, "AttributeProto")},
    "GraphProto": {
        "node": (1, "NodeProto"),
        "initializer": (5, "TensorProto"),
        "sparse_initializer": (15, "SparseTensorProto"),
    },
    "NodeProto": {"attribute": (5, "AttributeProto"), "domain": (7, "bytes")},
    "AttributeProto": {
        "t": (5, "TensorProto"),
        "g": (6, "GraphProto"),
        "tensors": (10, "TensorProto"),
        "graphs": (11, "GraphProto"),
        "sparse_tensor": (22, "SparseTensorProto"),
        "sparse_tensors": (23, "SparseTensorProto"),
    },
    "SparseTensorProto": {"values": (1, "TensorProto"), "indices": (2, "TensorProto")},
    "TensorProto": {"dims": (1, "int"), "external_data": (13, "bytes"), "data_location": (14, "int")},
}
"""The number and type of each field that is read. All are read as lists, so none can hide behind another."""


def screen(content: bytes) -> int:
    """Refuse a graph that names other files or foreign operators; return its tensors' longest axis."""
    try:
        model = _model_class().FromString(content)
    except DecodeError:
        raise ModelError("The ONNX graph is damaged; save or copy the model again.") from None
    longest = 1
    for kind, part in _parts(model):
        if kind == "NodeProto" and (foreign := set(part.domain) - _STANDARD_DOMAINS):
            domain = min(foreign).decode(errors="replace")
            raise ModelError(f"The ONNX graph uses an operator of {domain!r}, not a standard operator.")
        if kind == "TensorProto":
            if part.external_data or any(part.data_location):
                raise ModelError("The ONNX graph keeps weights in another file, which is never read.")
            longest = max([longest, *part.dims])
    return longest


@cache
def _model_class() -> Any:
    schema = descriptor_pb2.FileDescriptorProto(name="screened.proto")
    for message, fields in FIELDS.items():
        declared = schema.message_type.add(name=message)
        for name, (number, kind) in fields.items():
            typed = {"type": _SCALARS[kind]} if kind in _SCALARS else {"type_name": kind}
            declared.field.add(name=name, number=number, label=_FIELD.LABEL_REPEATED, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("ModelProto"))


def _parts(message: Any) -> Iterator[tuple[str, Any]]:
    """Yield a message and every message inside it, each with the name of its type."""
    yield message.DESCRIPTOR.name, message
    for field, values in message.ListFields():
        for inner in values if field.message_type else ():
            yield from _parts(inner)
