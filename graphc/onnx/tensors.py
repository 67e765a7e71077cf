"""ONNX's files, element types and stored tensors, as NumPy's."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from graphc.errors import DTypeError, FormatError
from graphc.ir import DType, as_dtype

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
CODES: dict[DType, int] = {
    dtype: helper.np_dtype_to_tensor_dtype(dtype) for dtype in map(as_dtype, _NAMES.split())
}
_DTYPES = {code: dtype for dtype, code in CODES.items()}


def dtype_of(code: int) -> DType:
    """The dtype that ONNX numbers `code`."""
    if code not in _DTYPES:
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if known else f"number {code}"
        raise DTypeError(f"the type {name} is not supported")
    return _DTYPES[code]


def read_model(source: Any) -> tuple[onnx.ModelProto, Path | None]:
    """The model in a path, in bytes or in a ModelProto, and its file if it has one."""
    if isinstance(source, onnx.ModelProto):
        model, origin, what = source, None, "The ModelProto"
    elif isinstance(source, bytes):
        model, origin, what = _parsed(source, "The data"), None, "The data"
    elif isinstance(source, str | os.PathLike):
        path = Path(source).absolute()
        model, origin, what = _parsed(path.read_bytes(), str(source)), path, str(source)
    else:
        raise DTypeError(f"An ONNX model is a path or a ModelProto, not {source!r:.60}")
    if not model.graph.output or not model.opset_import:
        raise FormatError(f"{what} is damaged, or is no ONNX model: it has no outputs or no opset")
    return model, origin


def _parsed(data: bytes, what: str) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(data)
    except Exception as error:  # Protobuf's implementations raise classes of their own.
        raise FormatError(f"{what} is damaged, or is no ONNX model: {error}") from None


def array_of(tensor: TensorProto, origin: Path | None) -> NDArray[Any]:
    """The values of a stored tensor. `origin` is the model's file, if it came from one."""
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    try:
        if any(size < 0 for size in shape):
            raise ValueError(f"its shape is {shape}")
        if tensor.data_location == TensorProto.EXTERNAL:
            return _external(tensor, origin, dtype.newbyteorder("<"), shape).astype(
                dtype, copy=False
            )
        array: NDArray[Any] = numpy_helper.to_array(tensor)
    except FormatError:
        raise
    except (ValueError, TypeError, OverflowError, OSError) as error:
        raise FormatError(f"The tensor {tensor.name!r} cannot be read: {error}") from None
    return array != 0 if dtype.kind == "b" else array


def _external(
    tensor: TensorProto, origin: Path | None, dtype: DType, shape: tuple[int, ...]
) -> NDArray[Any]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    what = f"The tensor {tensor.name!r} is stored in {location!r}"
    if origin is None:
        raise FormatError(f"{what}, beside the model's file: pass that file's path")
    # A model hub's cache links a model and its data into one other folder, so both folders count.
    folders = (origin.parent.resolve(), origin.resolve().parent)
    path = (origin.parent / location).resolve()
    escapes = Path(location).is_absolute() or ".." in Path(location).parts
    if escapes or not any(path.is_relative_to(folder) for folder in folders):
        raise FormatError(f"{what}, which is outside the model's folder")
    if not path.is_file():
        raise FormatError(f"{what}, but {origin.parent} has no such file")
    count, offset = math.prod(shape), int(entries.get("offset", 0))
    length = count * dtype.itemsize
    if (
        int(entries.get("length", length)) != length
        or not 0 <= offset <= path.stat().st_size - length
    ):
        raise FormatError(f"{what}, which does not have its {length} bytes at offset {offset}")
    return np.fromfile(path, dtype, count, offset=offset).reshape(shape)
