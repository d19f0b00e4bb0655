"""One side of a model as plain tensors: what the ONNX graph and the GPU engine are built from.

Shapes: B items, L tokens, W the transformer's width, D the vector's.
"""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

Activation = Literal["gelu", "gelu_tanh", "quick_gelu"]
QUICK_GELU_SLOPE = 1.702


@dataclass
class Linear:
    weight: Tensor  # [out, in]
    bias: Tensor


@dataclass
class Norm:
    weight: Tensor
    bias: Tensor
    epsilon: float


@dataclass
class Block:
    """A residual attention layer, then a residual MLP, each behind its norm."""

    attention_norm: Norm
    query: Linear | Tensor  # a tensor [W] is a learnt query, which pools all tokens into one
    key: Linear
    value: Linear
    heads: int
    output: Linear
    mlp_norm: Norm
    up: Linear
    activation: Activation
    down: Linear


@dataclass
class Patches:
    grid: tuple[int, int]  # down, across
    size: tuple[int, int]  # height, width
    mean: Tensor  # [height * width * 3], of pixels from 0 to 255
    std: Tensor
    projection: Tensor  # [W, height * width * 3]


@dataclass
class Network:
    embedding: Patches | Tensor  # or the table of tokens [V, W]
    positions: Tensor  # [L, W]; any rows ahead of the patches' hold the class tokens
    first_norm: Norm | None
    blocks: list[Block]  # of the last one's output, one token is used
    causal: bool
    pooled_token: Literal[0, -1]  # of a causal text, -1 is the last before any padding
    last_norm: Norm | None
    projection: Linear | None
