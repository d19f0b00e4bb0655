"""Writes a Network as an ONNX graph, in float32 or with 8-bit matrix products."""

import math
from dataclasses import replace
from pathlib import Path

import onnx
import torch
from onnx import helper
from torch import Tensor

from clipsel.encoders.open_clip.graph_writer import RUNTIME, GraphWriter, hadamard, rotate
from clipsel.encoders.open_clip.network import Block, Linear, Network, Patches

_WEIGHTS_FILE = "weights.bin"
# A larger rotation spreads more, and costs more.
_TOKEN_ROTATION, _HIDDEN_ROTATION = 32, 16


def write_graph(network: Network, path: Path, *, quantised: bool) -> None:
    """The graph takes uint8 pixels [B, H, W, 3], or token ids [B, L]."""
    with path.with_name(_WEIGHTS_FILE).open("wb") as weights:
        graph = GraphWriter(weights, quantised=quantised)
        if isinstance(network.embedding, Patches):
            given = helper.make_tensor_value_info("input", onnx.TensorProto.UINT8, [None] * 4)
            tokens = _patches(graph, network.embedding, network.positions)
        else:
            given = helper.make_tensor_value_info("input", onnx.TensorProto.INT64, [None] * 2)
            tokens = _words(graph, network.embedding, network.positions)
        pooled = _transformer(graph, graph.norm(tokens, network.first_norm), network)
        result = graph.norm(pooled, network.last_norm)
        if network.projection:
            [result] = graph.linear(result, network.projection, exact=True)
    output = helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, [None] * 2)
    body = helper.make_graph(graph.nodes, "tower", [given], [output], graph.constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(RUNTIME, 1)]
    onnx.save(helper.make_model(body, opset_imports=opsets, ir_version=10), path)


def _patches(graph: GraphWriter, patches: Patches, positions: Tensor) -> str:
    op, (down, across), (high, wide) = graph.op, patches.grid, patches.size
    x = op("Slice", "input", [0, 0], [down * high, across * wide], [1, 2])
    x = op("Reshape", x, [-1, down, high, across, wide * 3])
    x = op("Transpose", x, perm=[0, 1, 3, 2, 4])
    x = op("Reshape", x, [-1, down * across, high * wide * 3])
    x = op("Sub", op("Cast", x, to=onnx.TensorProto.FLOAT), patches.mean)
    x = op("MatMul", x, (patches.projection / patches.std).T)
    class_tokens = len(positions) - down * across
    return op("Add", op("Pad", x, [0, class_tokens, 0, 0, 0, 0]), positions)


def _words(graph: GraphWriter, table: Tensor, positions: Tensor) -> str:
    op = graph.op
    rows = op("Gather", table.half() if graph.quantised else table, "input")
    used = op("Slice", positions, [0], op("Shape", "input", start=1))
    return op("Add", op("Cast", rows, to=onnx.TensorProto.FLOAT), used)


def _transformer(graph: GraphWriter, tokens: str, network: Network) -> str:
    """Tokens [B, L, W] to the pooled one [B, W]. In between they are rows [B L, W]."""
    op, width = graph.op, network.positions.shape[1]
    shape = op("Shape", tokens)

    def pool(rows: str) -> str:
        return op("Gather", op("Reshape", rows, shape), network.pooled_token, axis=1)

    def project(rows: str, *layers: Linear) -> list[str]:
        return graph.linear(rows, *layers, rotation=_TOKEN_ROTATION)

    x = op("Reshape", tokens, [-1, width])
    for index, block in enumerate(map(_simplified, network.blocks)):
        last = index == len(network.blocks) - 1
        normed, residual = graph.norm(x, block.attention_norm), x
        if isinstance(block.query, Tensor):
            query = op("Expand", block.query, op("Shape", op("Unsqueeze", pool(x), [1])))
            key, value = project(normed, block.key, block.value)
        elif last:
            query = op("Unsqueeze", *project(pool(normed), block.query), [1])
            key, value = project(normed, block.key, block.value)
            residual = pool(x)
        else:
            query, key, value = project(normed, block.query, block.key, block.value)
            query = op("Reshape", query, shape)
        heads = query, op("Reshape", key, shape), op("Reshape", value, shape)
        options = {"num_heads": block.heads, "unidirectional": int(network.causal and not last)}
        mixed = op(
            "Reshape", op("MultiHeadAttention", *heads, domain=RUNTIME, **options), [-1, width]
        )

        exact = _is_sensitive(network, index)
        [x] = graph.linear(mixed, block.output, exact=exact)
        if isinstance(block.query, Linear):
            x = op("Add", residual, x)
        [hidden] = project(graph.norm(x, block.mlp_norm), block.up)
        hidden = graph.activate(hidden, block.activation)
        x = op("Add", x, *graph.linear(hidden, block.down, rotation=_HIDDEN_ROTATION, exact=exact))
    return x


def _is_sensitive(network: Network, index: int) -> bool:
    """Whether this block's two outputs stay in float32.

    With attention pooling, as in SigLIP, those of the first block and of the pooling make over a
    third of the whole rounding error, in 4% of the products.
    """
    pools_by_attention = isinstance(network.blocks[-1].query, Tensor)
    return pools_by_attention and index in (0, len(network.blocks) - 1)


def _simplified(block: Block) -> Block:
    """The same function in fewer steps, with the values that attention mixes already rotated."""
    key, value, output = block.key, block.value, block.output
    # The key's bias adds the same to each logit, and the value's passes through the average.
    no_bias = torch.zeros_like(key.bias)
    bias = output.bias + output.weight @ value.bias
    head_width = len(value.weight) // block.heads
    rotation = hadamard(math.gcd(head_width, 64))
    return replace(
        block,
        key=Linear(key.weight, no_bias),
        value=Linear(rotate(value.weight.T, rotation).T, no_bias),
        output=Linear(rotate(output.weight, rotation), bias),
    )
