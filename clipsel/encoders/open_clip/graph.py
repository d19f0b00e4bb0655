"""Writes a plain CLIP tower as an ONNX graph, in float32 or with 8-bit matrix products.

The graph is built from open_clip's modules. Nothing here is trusted: preparation compares its
vectors with the modules' own before any run uses it.
"""

import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from open_clip.transformer import ResidualAttentionBlock, VisionTransformer
from torch import Tensor

from clipsel.decoding.preprocess import Preprocess
from clipsel.encoders.open_clip.torch_tower import is_causal
from clipsel.items import Modality

_WEIGHTS_FILE = "weights.bin"
_PAGE = 4096  # aligned weights are mapped into memory, not copied
_RUNTIME = "com.microsoft"
_ROTATION_BLOCK = 32
# Without VNNI a CPU adds two products in 16 bits, which 255 x 63 x 2 just fits.
_WEIGHT_LEVELS = 63
_ROW_LEVELS = 127
_ROW_ZERO = np.array(128, np.uint8)


def is_plain(model: Any, modality: Modality) -> bool:
    """Whether the tower is a standard transformer that is pooled at one token."""
    if modality == "image":
        tower = model.visual
        fits = type(tower) is VisionTransformer and tower.pool_type == "tok" and not tower.attn_pool
    else:
        tower = model
        fits = is_causal(model) and isinstance(model.text_projection, Tensor)
    return fits and all(
        type(each) is ResidualAttentionBlock for each in tower.transformer.resblocks
    )


@torch.no_grad()
def write_graph(
    model: Any, modality: Modality, preprocess: Preprocess, path: Path, *, quantised: bool
) -> None:
    """The graph takes uint8 pixels [B, H, W, 3], or token ids [B, L] that end with their pool."""
    with path.with_name(_WEIGHTS_FILE).open("wb") as weights:
        graph = _Graph(weights, quantised)
        if modality == "image":
            given = helper.make_tensor_value_info("input", onnx.TensorProto.UINT8, [None] * 4)
            result = _image_tower(graph, model.visual, preprocess)
        else:
            given = helper.make_tensor_value_info("input", onnx.TensorProto.INT64, [None] * 2)
            result = _text_tower(graph, model)
    output = helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, [None] * 2)
    body = helper.make_graph(graph.nodes, modality, [given], [output], graph.constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(_RUNTIME, 1)]
    onnx.save(helper.make_model(body, opset_imports=opsets, ir_version=10), path)


class _Graph:
    def __init__(self, weights: BinaryIO, quantised: bool) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._weights, self._quantised = weights, quantised

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input is another node's name, or a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def norm(self, x: str, layer: Any) -> str:
        if isinstance(layer, torch.nn.Identity):
            return x
        return self.op("LayerNormalization", x, layer.weight, layer.bias, epsilon=layer.eps)

    def linear(self, x: str, *layers: tuple[Tensor, Tensor]) -> list[str]:
        """Rows x [R, I] through each (weight [O, I], bias [O])."""
        if not self._quantised:
            return [self.op("Gemm", x, weight, bias, transB=1) for weight, bias in layers]
        # A few channels are far larger than the rest. Rotating rows and weights alike leaves
        # their product unchanged and spreads those channels out, with no calibration data.
        width = layers[0][0].shape[1]
        rotation = _hadamard(math.gcd(width, _ROTATION_BLOCK))
        x = self.op("MatMul", self.op("Reshape", x, [-1, len(rotation)]), rotation)
        x = self.op("Reshape", x, [-1, width])
        # One scale for each row, so no vector depends on its batch-mates.
        low, high = (self.op(kind, x, [1]) for kind in ("ReduceMin", "ReduceMax"))
        peak = self.op("Max", self.op("Neg", low), high, np.float32(1e-20))
        scale = self.op("Div", peak, np.float32(_ROW_LEVELS))  # [R, 1]
        flat = self.op("Reshape", scale, [-1])
        zeros = self.op("Expand", _ROW_ZERO, self.op("Shape", flat))
        rows = self.op("QuantizeLinear", x, flat, zeros, axis=0)
        outputs = []
        for weight, bias in layers:
            rotated = (weight.reshape(-1, len(rotation)) @ rotation).view_as(weight)
            step = rotated.abs().amax(1).clamp_min(1e-20) / _WEIGHT_LEVELS
            levels = (rotated / step[:, None]).round().to(torch.int8).T
            inputs = rows, levels, np.float32(1), step, _ROW_ZERO
            product = self.op("MatMulIntegerToFloat", *inputs, domain=_RUNTIME)
            outputs.append(self.op("Add", self.op("Mul", product, scale), bias))
        return outputs

    def _constant(self, value: Any) -> str:
        array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
        tensor = numpy_helper.from_array(array, f"constant{len(self.constants)}")
        if array.nbytes >= _PAGE:
            offset = self._weights.seek(math.ceil(self._weights.tell() / _PAGE) * _PAGE)
            length = self._weights.write(tensor.raw_data)
            onnx.external_data_helper.set_external_data(tensor, _WEIGHTS_FILE, offset, length)
            tensor.ClearField("raw_data")
        self.constants.append(tensor)
        return tensor.name


def _image_tower(graph: _Graph, tower: Any, preprocess: Preprocess) -> str:
    op, (down, across), (high, wide) = graph.op, tower.grid_size, tower.patch_size
    pixels = op("Slice", "input", [0, 0], [down * high, across * wide], [1, 2])
    patches = op("Reshape", pixels, [-1, down, high, across, wide * 3])
    patches = op("Transpose", patches, perm=[0, 1, 3, 2, 4])
    patches = op("Reshape", patches, [-1, down * across, high * wide * 3])
    mean, std = (
        torch.tensor(v).repeat(high * wide) * 255 for v in (preprocess.mean, preprocess.std)
    )
    patches = op("Sub", op("Cast", patches, to=onnx.TensorProto.FLOAT), mean)
    x = op("MatMul", patches, (tower.conv1.weight.permute(0, 2, 3, 1).flatten(1) / std).T)
    positions = tower.positional_embedding.clone()
    positions[0] += tower.class_embedding
    x = op("Add", op("Pad", x, [0, 1, 0, 0, 0, 0]), positions)
    pooled = _transformer(graph, graph.norm(x, tower.ln_pre), tower.transformer, causal=False)
    return op("MatMul", graph.norm(pooled, tower.ln_post), tower.proj)


def _text_tower(graph: _Graph, model: Any) -> str:
    op = graph.op
    positions = op("Slice", model.positional_embedding, [0], op("Shape", "input", start=1))
    x = op("Add", op("Gather", model.token_embedding.weight, "input"), positions)
    pooled = _transformer(graph, x, model.transformer, causal=True)
    return op("MatMul", graph.norm(pooled, model.ln_final), model.text_projection)


def _transformer(graph: _Graph, tokens: str, transformer: Any, *, causal: bool) -> str:
    """Tokens [B, L, W] to the pooled one [B, W]: the last if causal, else the first."""
    op, width = graph.op, transformer.width
    shape = op("Shape", tokens)

    def pool(rows: str) -> str:
        return op("Gather", op("Reshape", rows, shape), -1 if causal else 0, axis=1)

    x = op("Reshape", tokens, [-1, width])
    for block in transformer.resblocks:
        attention, last = block.attn, block is transformer.resblocks[-1]
        layers = [
            *zip(attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True)
        ]
        normed = graph.norm(x, block.ln_1)
        heads = []  # query, key and value
        if last:  # only the pooled token's output is used
            x = pool(x)
            heads.append(op("Unsqueeze", *graph.linear(pool(normed), layers.pop(0)), [1]))
        heads += [op("Reshape", each, shape) for each in graph.linear(normed, *layers)]
        options = {"num_heads": attention.num_heads, "unidirectional": int(causal and not last)}
        mixed = op("MultiHeadAttention", *heads, domain=_RUNTIME, **options)
        mixed = op("Reshape", mixed, [-1, width])
        x = op("Add", x, *graph.linear(mixed, _scaled(attention.out_proj, block.ls_1)))

        [hidden] = graph.linear(graph.norm(x, block.ln_2), _scaled(block.mlp.c_fc, None))
        if isinstance(block.mlp.gelu, torch.nn.GELU):
            hidden = op("Gelu", hidden, approximate=block.mlp.gelu.approximate)
        else:
            hidden = op("QuickGelu", hidden, alpha=1.702, domain=_RUNTIME)
        x = op("Add", x, *graph.linear(hidden, _scaled(block.mlp.c_proj, block.ls_2)))
    return x


def _scaled(layer: Any, layer_scale: Any) -> tuple[Tensor, Tensor]:
    gamma = getattr(layer_scale, "gamma", torch.ones(1))
    return layer.weight * gamma[:, None], layer.bias * gamma


def _hadamard(size: int) -> Tensor:
    """An orthogonal matrix whose entries all have one size."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)
