"""ONNX nodes for single layers, and the 8-bit matrix product."""

import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from clipsel.encoders.open_clip.network import QUICK_GELU_SLOPE, Activation, Linear, Norm

RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators

_PAGE = 4096  # aligned weights are mapped into memory, not copied
_WEIGHT_LEVELS = _ROW_LEVELS = 127
_ROW_ZERO = np.array(128, np.uint8)


class GraphWriter:
    def __init__(self, weights: BinaryIO, *, quantised: bool) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._weights, self.quantised = weights, quantised

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input is another node's name, or a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def norm(self, x: str, norm: Norm | None) -> str:
        if norm is None:
            return x
        return self.op("LayerNormalization", x, norm.weight, norm.bias, epsilon=norm.epsilon)

    def activate(self, x: str, activation: Activation) -> str:
        if activation == "quick_gelu":
            return self.op("QuickGelu", x, alpha=QUICK_GELU_SLOPE, domain=RUNTIME)
        return self.op("Gelu", x, approximate="tanh" if activation == "gelu_tanh" else "none")

    def linear(self, x: str, *layers: Linear, rotation: int = 1, exact: bool = False) -> list[str]:
        """Rows x [R, in] through each layer.

        A few channels are far larger than the rest. Rotating rows and weights alike, `rotation`
        channels at a time, leaves their product unchanged and spreads those channels out, with no
        calibration data.
        """
        if exact or not self.quantised:
            return [self.op("Gemm", x, each.weight, each.bias, transB=1) for each in layers]
        width = layers[0].weight.shape[1]
        matrix = hadamard(math.gcd(width, rotation))
        if len(matrix) > 1:
            x = self.op("MatMul", self.op("Reshape", x, [-1, len(matrix)]), matrix)
            x = self.op("Reshape", x, [-1, width])
        rows, scale = self._eight_bit_rows(x)
        outputs = []
        for layer in layers:
            levels, step = eight_bit_weights(rotate(layer.weight, matrix))
            inputs = rows, levels.T, np.float32(1), step, _ROW_ZERO
            product = self.op("MatMulIntegerToFloat", *inputs, domain=RUNTIME)
            product = self.op("Mul", product, scale)
            outputs.append(self.op("Add", product, layer.bias) if layer.bias.any() else product)
        return outputs

    def _eight_bit_rows(self, x: str) -> tuple[str, str]:
        """Each row has its own scale [R, 1], so no vector depends on its batch-mates."""
        low, high = (self.op(kind, x, [1]) for kind in ("ReduceMin", "ReduceMax"))
        peak = self.op("Max", self.op("Neg", low), high, np.float32(1e-20))
        scale = self.op("Div", peak, np.float32(_ROW_LEVELS))
        flat = self.op("Reshape", scale, [-1])
        zeros = self.op("Expand", _ROW_ZERO, self.op("Shape", flat))
        return self.op("QuantizeLinear", x, flat, zeros, axis=0), scale

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"constant{len(self.constants)}"
        if array.nbytes < _PAGE:
            self.constants.append(numpy_helper.from_array(array, name))
            return name
        offset = self._weights.seek(math.ceil(self._weights.tell() / _PAGE) * _PAGE)
        length = self._weights.write(np.ascontiguousarray(array).data)
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=kind, raw_data=b"")
        file = Path(self._weights.name).name
        onnx.external_data_helper.set_external_data(tensor, file, offset, length)
        tensor.ClearField("raw_data")
        self.constants.append(tensor)
        return name


def eight_bit_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Levels [out, in], and each row's step [out].

    Without VNNI a CPU adds the products of two neighbours in 16 bits. That holds 255 x 128, so
    their levels may add up to 128: one more than the bound here, for rounding.
    """
    sums = weight.unflatten(1, (-1, 2)).sum(2)
    peak = torch.maximum(weight.abs().amax(1), sums.abs().amax(1))
    step = peak.clamp_min(1e-20) / _WEIGHT_LEVELS
    return (weight / step[:, None]).round().to(torch.int8), step


def hadamard(size: int) -> Tensor:
    """An orthogonal matrix whose entries all have one size."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)


def rotate(rows: Tensor, matrix: Tensor) -> Tensor:
    """Each run of len(matrix) columns, times the matrix."""
    return (rows.reshape(-1, len(matrix)) @ matrix).reshape(rows.shape)
