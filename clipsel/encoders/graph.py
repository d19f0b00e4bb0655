"""Writes a Network as an ONNX graph, in float32 or with 8-bit matrix products."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from clipsel.encoders.network import (
    QUICK_GELU_SLOPE,
    Activation,
    Block,
    Linear,
    Network,
    Norm,
    Patches,
)

_RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators
_WEIGHTS_FILE = "weights.bin"
_PAGE = 4096  # aligned weights are mapped into memory, not copied
_WEIGHT_LEVELS = 128  # of int8, on one side of zero
_ROW_LEVELS = 127  # of uint8, on either side of _ROW_ZERO
_ROW_ZERO = np.array(128, np.uint8)
_ONE = np.float32(1)
_TO_THE_END = 2**31  # as the end of a Slice
_WIDEST_ROTATION = 64  # a wider one spreads more, and costs more


def write_graph(network: Network, path: Path, *, quantised: bool, openvino: bool = False) -> None:
    """The graph takes uint8 pixels [B, H, W, 3], or token ids [B, L]."""
    with path.with_name(_WEIGHTS_FILE).open("wb") as weights:
        graph = _Graph(weights, quantised=quantised, openvino=openvino)
        if isinstance(network.embedding, Patches):
            shape = [None, *network.embedding.picture_size, 3]
            given = helper.make_tensor_value_info("input", onnx.TensorProto.UINT8, shape)
            tokens = _patches(graph, network.embedding, network.positions)
        else:
            given = helper.make_tensor_value_info("input", onnx.TensorProto.INT64, [None] * 2)
            tokens = _words(graph, network.embedding, network.positions)
        tokens = graph.norm(tokens, network.first_norm)
        run_blocks = _inner_features if network.inner_layers else _transformer
        result = run_blocks(graph, tokens, network)
        result = graph.norm(result, network.last_norm)
        if network.pooling != "token" and not network.inner_layers:
            result = graph.op("Slice", result, [network.pooled_token], [_TO_THE_END], [1])
            result = graph.op(f"Reduce{network.pooling.title()}", result, [1], keepdims=0)
        if network.projection:
            [result] = graph.linear(result, network.projection, exact=True)
    output = helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, [None] * 2)
    body = helper.make_graph(graph.nodes, "tower", [given], [output], graph.constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(_RUNTIME, 1)]
    onnx.save(helper.make_model(body, opset_imports=opsets, ir_version=10), path)


class _Graph:
    """Collects nodes, and writes their large constants to the file of weights."""

    def __init__(self, weights: BinaryIO, *, quantised: bool, openvino: bool) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.quantised = quantised
        self.openvino = openvino
        self._weights = weights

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
            return self.op("QuickGelu", x, alpha=QUICK_GELU_SLOPE, domain=_RUNTIME)
        return self.op("Gelu", x, approximate="tanh" if activation == "gelu_tanh" else "none")

    def linear(self, x: str, *layers: Linear, rotation: int = 1, exact: bool = False) -> list[str]:
        """Pass rows x [R, in] through each layer.

        A few channels are far larger than the rest. Rotating rows and weights alike, `rotation`
        channels at a time, leaves their product unchanged and spreads those channels out, with no
        calibration data.
        """
        if exact or not self.quantised:
            return [self.op("Gemm", x, each.weight, each.bias, transB=1) for each in layers]
        width = layers[0].weight.shape[1]
        matrix = hadamard(math.gcd(width, rotation))
        if len(matrix) > 1:
            x = self.op("Reshape", x, [-1, len(matrix)])
            x = self.op("MatMul", x, matrix)
            x = self.op("Reshape", x, [-1, width])
        rows, scale = self._eight_bit_rows(x)
        outputs = []
        for layer in layers:
            levels, step = eight_bit_weights(rotate(layer.weight, matrix), vnni=self.openvino)
            product = self.product(rows, scale, levels, step)
            outputs.append(self.op("Add", product, layer.bias) if layer.bias.any() else product)
        return outputs

    def product(self, rows: str, scale: Any, levels: Tensor, step: Tensor) -> str:
        """Multiply 8-bit rows and weights, in the one form that the runtime has a kernel for."""
        if not self.openvino:
            inputs = rows, levels.T, scale, step, _ROW_ZERO
            return self.op("MatMulIntegerToFloat", *inputs, domain=_RUNTIME)
        rows = self.op("DequantizeLinear", rows, _ONE, _ROW_ZERO)
        weights = self.op("DequantizeLinear", levels.T, step, axis=1)
        return self.op("Mul", self.op("MatMul", rows, weights), scale)

    def attention(self, inputs: list[str], heads: int, width: int, *, causal: bool) -> str:
        """Mix values by how scaled queries fit keys. Each is [B, L, W]; a bias may follow them."""
        op = self.op
        if not self.openvino:
            options = {"num_heads": heads, "unidirectional": int(causal), "scale": 1.0}
            return op("MultiHeadAttention", *inputs, domain=_RUNTIME, **options)
        # Only pictures come here. From the fused operator, OpenVINO transposes the keys slowly.
        by_head = []  # each [B, heads, L, W / heads]
        for each in inputs:
            split = op("Reshape", each, [0, 0, heads, width // heads])
            by_head.append(op("Transpose", split, perm=[0, 2, 1, 3]))
        query, key, value = by_head
        logits = op("FusedMatMul", query, key, transB=1, domain=_RUNTIME)
        mixed = op("MatMul", op("Softmax", logits), value)
        return op("Transpose", mixed, perm=[0, 2, 1, 3])

    def _eight_bit_rows(self, x: str) -> tuple[str, str]:
        """Each row has its own scale [R, 1], so no vector depends on its batch-mates."""
        low = self.op("ReduceMin", x, [1])
        high = self.op("ReduceMax", x, [1])
        peak = self.op("Max", self.op("Neg", low), high, np.float32(1e-20))
        scale = self.op("Div", peak, np.float32(_ROW_LEVELS))
        if self.openvino:  # it quantises only by a constant
            return self.op("QuantizeLinear", self.op("Div", x, scale), _ONE, _ROW_ZERO), scale
        flat = self.op("Reshape", scale, [-1])
        zeros = self.op("Expand", _ROW_ZERO, self.op("Shape", flat))
        return self.op("QuantizeLinear", x, flat, zeros, axis=0), scale

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        name = f"constant{len(self.constants)}"
        if array.nbytes < _PAGE:
            self.constants.append(numpy_helper.from_array(array, name))
            return name
        offset = math.ceil(self._weights.tell() / _PAGE) * _PAGE
        self._weights.seek(offset)
        length = self._weights.write(np.ascontiguousarray(array).data)
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=kind, raw_data=b"")
        file = Path(self._weights.name).name
        onnx.external_data_helper.set_external_data(tensor, file, offset, length)
        tensor.ClearField("raw_data")
        self.constants.append(tensor)
        return name


def _patches(graph: _Graph, patches: Patches, positions: Tensor) -> str:
    op = graph.op
    down, across = patches.grid
    high, wide = patches.size
    x = op("Slice", "input", [0, 0], [down * high, across * wide], [1, 2])
    x = op("Reshape", x, [-1, down, high, across, wide * 3])
    x = op("Transpose", x, perm=[0, 1, 3, 2, 4])
    x = op("Reshape", x, [-1, down * across, high * wide * 3])
    weight = patches.projection / patches.std
    if graph.quantised:
        by_pixel = weight.reshape(-1, high, wide, 3)  # pixels are 8-bit already
        levels, step = eight_bit_weights(by_pixel, vnni=graph.openvino)
        x = graph.product(x, _ONE, levels, step)
    else:
        x = op("Cast", x, to=onnx.TensorProto.FLOAT)
        x = op("Sub", x, np.float32(_ROW_ZERO))
        x = op("MatMul", x, weight.T)
    class_tokens = len(positions) - down * across
    offsets = positions.clone()
    offsets[class_tokens:] += weight @ (int(_ROW_ZERO) - patches.mean)
    # Without a spare row between them, OpenVINO rounds the product before it has centred it.
    x = op("Pad", x, [0, class_tokens + 1, 0, 0, 0, 0])
    x = op("Slice", x, [1], [_TO_THE_END], [1])
    return op("Add", x, offsets)


def _words(graph: _Graph, table: Tensor, positions: Tensor) -> str:
    op = graph.op
    rows = op("Gather", table.half() if graph.quantised else table, "input")
    used = op("Slice", positions, [0], op("Shape", "input", start=1))
    return op("Add", op("Cast", rows, to=onnx.TensorProto.FLOAT), used)


def _transformer(graph: _Graph, tokens: str, network: Network) -> str:
    """Run the blocks on tokens [B, L, W]. A pooled token comes out alone, as [B, W]."""
    blocks = _Blocks(graph, network, tokens)
    x = graph.op("Reshape", tokens, [-1, blocks.width])
    last = len(network.blocks) - 1
    pools_by_attention = isinstance(network.blocks[-1].query, Tensor)
    for index, block in enumerate(map(_simplified, network.blocks)):
        # With attention pooling, as in SigLIP, what the first block and the pooling write back
        # would make about a third of the whole rounding error.
        sensitive = pools_by_attention and index in (0, last)
        pooled = index == last and network.pooling == "token"
        x = blocks.attention(x, block, pooled=pooled, exact=sensitive)
        x = blocks.mlp(x, block, exact=sensitive)
    return x if network.pooling == "token" else graph.op("Reshape", x, blocks.shape)


def _inner_features(graph: _Graph, tokens: str, network: Network) -> str:
    """Give each channel's mean and spread over the patches, for each inner layer in turn."""
    op = graph.op
    blocks = _Blocks(graph, network, tokens)
    no_weights = np.ones(blocks.width, np.float32)
    x = op("Reshape", tokens, [-1, blocks.width])
    features = []
    for number, block in enumerate(map(_simplified, network.blocks), 1):
        x = blocks.attention(x, block, pooled=False, exact=False)
        x = blocks.mlp(x, block, exact=False)
        if number in network.inner_layers:
            normed = op("Reshape", op("LayerNormalization", x, no_weights), blocks.shape)
            patches = op("Slice", normed, [network.class_tokens], [_TO_THE_END], [1])
            mean = op("ReduceMean", patches, [1])  # [B, 1, W]
            offsets = op("Sub", patches, mean)
            variance = op("ReduceMean", op("Mul", offsets, offsets), [1])
            features += [mean, op("Sqrt", variance)]
    return op("Flatten", op("Concat", *features, axis=1))


class _Blocks:
    """Writes the two halves of a block, which take tokens [B, L, W] as rows [B L, W]."""

    def __init__(self, graph: _Graph, network: Network, tokens: str) -> None:
        self._graph = graph
        self._network = network
        self.width = network.positions.shape[1]
        self.shape = graph.op("Shape", tokens)
        # In bfloat16 a rotation costs half as much.
        self._token_rotation = 64 if graph.openvino else 32
        self._hidden_rotation = 32 if graph.openvino else 16
        self._biases = None  # [1, heads, L, L]
        if network.attention_bias is not None:
            lengths = graph.op("Gather", self.shape, [1, 1])
            self._biases = graph.op("Slice", network.attention_bias, [0, 0], lengths, [2, 3])

    def attention(self, x: str, block: Block, *, pooled: bool, exact: bool) -> str:
        """With `pooled`, only the pooled token attends, and one row comes out for each item."""
        graph = self._graph
        op = graph.op
        normed = graph.norm(x, block.attention_norm)
        residual = normed if self._network.post_norm else x
        if isinstance(block.query, Tensor):
            one_token = op("Unsqueeze", self._pooled_token(x), [1])
            query = op("Expand", block.query, op("Shape", one_token))
            key, value = self._project(normed, block.key, block.value)
        elif pooled:
            [query] = self._project(self._pooled_token(normed), block.query)
            query = op("Unsqueeze", query, [1])
            key, value = self._project(normed, block.key, block.value)
            residual = self._pooled_token(residual)
        else:
            query, key, value = self._project(normed, block.query, block.key, block.value)
            query = op("Reshape", query, self.shape)
        inputs = [query, op("Reshape", key, self.shape), op("Reshape", value, self.shape)]
        if self._biases is not None:
            bias = self._biases
            if pooled:
                bias = op("Gather", bias, [self._network.pooled_token], axis=2)
            inputs += ["", "", bias]  # after two optional inputs that are left out
        causal = self._network.causal and not pooled
        mixed = graph.attention(inputs, block.heads, self.width, causal=causal)
        mixed = op("Reshape", mixed, [-1, self.width])
        [change] = graph.linear(mixed, block.output, exact=exact)
        return op("Add", residual, change) if isinstance(block.query, Linear) else change

    def mlp(self, x: str, block: Block, *, exact: bool) -> str:
        graph = self._graph
        normed = graph.norm(x, block.mlp_norm)
        [hidden] = self._project(normed, block.up)
        hidden = graph.activate(hidden, block.activation)
        [change] = graph.linear(hidden, block.down, rotation=self._hidden_rotation, exact=exact)
        residual = normed if self._network.post_norm else x
        return graph.op("Add", residual, change)

    def _pooled_token(self, rows: str) -> str:
        tokens = self._graph.op("Reshape", rows, self.shape)
        return self._graph.op("Gather", tokens, self._network.pooled_token, axis=1)

    def _project(self, rows: str, *layers: Linear) -> list[str]:
        return self._graph.linear(rows, *layers, rotation=self._token_rotation)


def _simplified(block: Block) -> Block:
    """Rewrite a block in fewer steps, with the values that attention mixes already rotated."""
    key = block.key
    value = block.value
    output = block.output
    # The key's bias adds the same to each logit, and the value's passes through the average.
    no_bias = torch.zeros_like(key.bias)
    bias = output.bias + output.weight @ value.bias
    head_width = len(value.weight) // block.heads
    rotation = hadamard(math.gcd(head_width, _WIDEST_ROTATION))
    return replace(
        block,
        query=_scaled(block.query, head_width**-0.5),
        key=Linear(key.weight, no_bias),
        value=Linear(rotate(value.weight.T, rotation).T, no_bias),
        output=Linear(rotate(output.weight, rotation), bias),
    )


def _scaled(query: Linear | Tensor, factor: float) -> Linear | Tensor:
    if isinstance(query, Tensor):
        return query * factor
    return Linear(query.weight * factor, query.bias * factor)


def eight_bit_weights(weight: Tensor, *, vnni: bool) -> tuple[Tensor, Tensor]:
    """Round weights [out, in] or [out, H, W, 3] to levels [out, in], with each row's step [out].

    Neighbouring pixels are alike, so the rounding errors of their weights must cancel: these are
    rounded as running sums.

    Without VNNI a CPU adds the products of two neighbours in 16 bits. That holds 255 x 128, so
    their levels may add up to 128.
    """
    axes = range(1, weight.ndim) if weight.ndim > 2 else ()
    flat = weight.flatten(1)
    peak = flat.abs().amax(dim=1)
    if not vnni:
        pair_sums = flat.unflatten(1, (-1, 2)).sum(dim=2)
        peak = peak.maximum(pair_sums.abs().amax(dim=1))
    room = 2 ** len(axes)  # for the rounding of two neighbours
    step = peak.clamp_min(1e-20) / (_WEIGHT_LEVELS - room)
    levels = (flat / step[:, None]).reshape(weight.shape)
    for axis in axes:
        levels = levels.double().cumsum(axis)
    levels = levels.round()
    for axis in axes:
        zeros = torch.zeros_like(levels.narrow(axis, start=0, length=1))
        levels = levels.diff(dim=axis, prepend=zeros)
    return levels.flatten(1).to(torch.int8), step


def hadamard(size: int) -> Tensor:
    """Return an orthogonal matrix whose entries all have one size."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)


def rotate(rows: Tensor, matrix: Tensor) -> Tensor:
    """Multiply each run of len(matrix) columns by the matrix."""
    return (rows.reshape(-1, len(matrix)) @ matrix).reshape(rows.shape)
