"""One side of a model as plain tensors, and its forward pass in torch.

The ONNX graph is written from it too. Shapes: B items, L tokens, W the transformer's width.
"""

import hashlib
import json
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

Activation = Literal["gelu", "gelu_tanh", "quick_gelu", "silu"]
QUICK_GELU_SLOPE = 1.702  # by its definition, x sigmoid(1.702 x)
_NETWORK_FILE = "network.pt"
# safetensors' names for the types, in the order in which it lays them out.
_TYPES = {
    torch.int64: "I64",
    torch.float64: "F64",
    torch.float32: "F32",
    torch.int32: "I32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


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
    picture_size: tuple[int, int]  # height, width
    grid: tuple[int, int]  # down, across
    size: tuple[int, int]  # of a patch
    mean: Tensor  # [height * width * 3], of pixels from 0 to 255
    std: Tensor
    projection: Tensor  # [W, height * width * 3]


@dataclass
class Network:
    embedding: Patches | Tensor  # or the table of tokens [V, W]
    positions: Tensor  # [L, W]; any rows ahead of the patches' hold the class tokens
    first_norm: Norm | None
    blocks: list[Block]
    causal: bool
    pooled_token: int  # or the first of several; of a causal text, -1 is the last before padding
    last_norm: Norm | None
    projection: Linear | None
    pooling: Literal["token", "mean", "max"] = "token"
    post_norm: bool = False  # as in BERT, a layer is added to its norm's output, not to its input
    attention_bias: Tensor | None = None  # [1, heads, L, L]
    inner_layers: tuple[int, ...] = ()  # if any, these give the features; the first is 1

    def stopping_at(self, layers: tuple[int, ...]) -> "Network":
        """Give these layers of a picture network in place of its embedding, and stop there."""
        blocks = self.blocks[: layers[-1]]
        return replace(self, blocks=blocks, last_norm=None, projection=None, inner_layers=layers)

    @property
    def class_tokens(self) -> int:
        assert isinstance(self.embedding, Patches)
        down, across = self.embedding.grid
        return len(self.positions) - down * across

    def features(self, batch: Tensor, *, half: bool) -> Tensor:
        """Turn pixels [B, height, width, 3] or token ids [B, L] into one row for each item."""
        dtype = torch.float16 if half else torch.float32
        x = _norm(self._embed(batch, dtype), self.first_norm)
        if self.inner_layers:
            return self._inner_features(x)
        *blocks, last = self.blocks
        for block in blocks:
            x = self._mlp(self._attention(x, block), block)  # [B, L, W]
        x = self._attention(x, last)
        if self.pooling == "token":
            # Of a causal text the end token counts, which has the largest id.
            token = batch.argmax(dim=1) if self.causal else self.pooled_token
            x = x[torch.arange(len(x), device=x.device), token]
        x = _norm(self._mlp(x, last), self.last_norm)
        if self.pooling != "token":
            x = x[:, self.pooled_token :]
            x = x.mean(dim=1) if self.pooling == "mean" else x.amax(dim=1)
        return _linear(x, self.projection) if self.projection else x

    def to(self, target: torch.device | torch.dtype) -> "Network":
        converted: Network = _converted(self, target)
        return converted

    def save_in_half(self, folder: Path) -> None:
        with (folder / _NETWORK_FILE).open("wb") as file:  # a full disk is then an OSError
            torch.save(self.to(torch.float16), file)

    @staticmethod
    def load(folder: Path, device: str) -> "Network":
        with torch.serialization.safe_globals([Network, Patches, Block, Linear, Norm]):
            path = folder / _NETWORK_FILE
            network: Network = torch.load(path, map_location=device, weights_only=True, mmap=True)
        for block in network.blocks:
            if block.activation == "quick_gelu":  # it is silu(a x) / a: one kernel for three
                block.up.weight *= QUICK_GELU_SLOPE
                block.up.bias *= QUICK_GELU_SLOPE
                block.down.weight /= QUICK_GELU_SLOPE
                block.activation = "silu"
        return network

    def _inner_features(self, x: Tensor) -> Tensor:
        """Give each channel's mean and spread over the patches, for each inner layer in turn."""
        features = []
        for number, block in enumerate(self.blocks, 1):
            x = self._mlp(self._attention(x, block), block)
            if number in self.inner_layers:
                patches = x[:, self.class_tokens :].float()
                patches = functional.layer_norm(patches, patches.shape[-1:])
                features += [patches.mean(dim=1), patches.std(dim=1, correction=0)]
        return torch.cat(features, dim=1)

    def _embed(self, batch: Tensor, dtype: torch.dtype) -> Tensor:
        patches = self.embedding
        if not isinstance(patches, Patches):
            return patches[batch].to(dtype) + self.positions[: batch.shape[1]].to(dtype)
        down, across = patches.grid
        high, wide = patches.size
        x = batch[:, : down * high, : across * wide]
        x = x.reshape(-1, down, high, across, wide * 3)
        x = x.transpose(2, 3).reshape(len(batch), down * across, -1)  # [B, patches, pixels]
        x = (x.to(dtype) - patches.mean) / patches.std
        x = functional.linear(x, patches.projection.to(dtype))
        return functional.pad(x, (0, 0, self.class_tokens, 0)) + self.positions

    def _attention(self, x: Tensor, block: Block) -> Tensor:
        normed = _norm(x, block.attention_norm)
        if isinstance(block.query, Linear):
            query = _linear(normed, block.query)
        else:
            query = block.query.to(x.dtype).repeat(len(x), 1, 1)
        query = _by_head(query, block.heads)
        key = _by_head(_linear(normed, block.key), block.heads)
        value = _by_head(_linear(normed, block.value), block.heads)
        bias = self.attention_bias
        if bias is not None:
            length = x.shape[1]
            bias = bias[..., :length, :length].to(x.dtype).contiguous()
        mixed = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=bias, is_causal=self.causal
        )
        attended = _linear(mixed.transpose(1, 2).flatten(2), block.output)
        if isinstance(block.query, Tensor):
            return attended
        return (normed if self.post_norm else x) + attended

    def _mlp(self, x: Tensor, block: Block) -> Tensor:
        normed = _norm(x, block.mlp_norm)
        hidden = _linear(normed, block.up)
        if block.activation == "silu":
            hidden = functional.silu(hidden, inplace=True)
        elif block.activation == "quick_gelu":
            hidden = hidden * torch.sigmoid(QUICK_GELU_SLOPE * hidden)
        else:
            approximation = {"gelu": "none", "gelu_tanh": "tanh"}[block.activation]
            hidden = functional.gelu(hidden, approximate=approximation)
        return (normed if self.post_norm else x) + _linear(hidden, block.down)


def weights_digest(tensors: dict[str, Tensor]) -> bytes:
    """Hash weights as a bare safetensors file, so that the file they came in does not matter.

    The library's own writer would hold several copies of them in memory.
    """
    ranks = {dtype: rank for rank, dtype in enumerate(_TYPES)}
    names = sorted(tensors, key=lambda name: (ranks.get(tensors[name].dtype, -1), name))
    entries = {}
    end = 0
    for name in names:
        tensor = tensors[name]
        start = end
        end = start + tensor.nbytes
        kind = _TYPES.get(tensor.dtype, str(tensor.dtype))
        entries[name] = {"dtype": kind, "shape": tensor.shape, "data_offsets": (start, end)}
    header = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    header += b" " * (-len(header) % 8)
    digest = hashlib.sha256(len(header).to_bytes(8, "little") + header)
    for name in names:
        flat = tensors[name].detach().contiguous().view(-1)
        digest.update(flat.view(torch.uint8).numpy().data)
    return digest.digest()


def _by_head(x: Tensor, heads: int) -> Tensor:
    """Turn [B, L, W] into [B, heads, L, W / heads]."""
    split: Tensor = x.unflatten(2, (heads, -1))
    return split.transpose(1, 2)


def _linear(x: Tensor, layer: Linear) -> Tensor:
    return functional.linear(x, layer.weight.to(x.dtype), layer.bias.to(x.dtype))


def _norm(x: Tensor, norm: Norm | None) -> Tensor:
    if norm is None:
        return x
    weight = norm.weight.to(x.dtype)
    bias = norm.bias.to(x.dtype)
    return functional.layer_norm(x, x.shape[-1:], weight, bias, norm.epsilon)


def _converted(part: Any, target: torch.device | torch.dtype) -> Any:
    if isinstance(part, Tensor):
        return part.to(target).contiguous()
    if isinstance(part, list):
        return [_converted(each, target) for each in part]
    if is_dataclass(part) and not isinstance(part, type):
        parts = {field.name: getattr(part, field.name) for field in fields(part)}
        return replace(part, **{name: _converted(each, target) for name, each in parts.items()})
    return part
