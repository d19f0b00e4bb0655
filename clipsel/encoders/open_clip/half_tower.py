"""A prepared Network in float16, for a GPU. It starts without open_clip."""

from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from clipsel.encoders.open_clip.network import (
    QUICK_GELU_SLOPE,
    Activation,
    Block,
    Linear,
    Network,
    Norm,
    Patches,
)
from clipsel.encoders.open_clip.torch_tower import TorchTower

_NETWORK_FILE = "network.pt"


def write_network(network: Network, folder: Path) -> None:
    with (folder / _NETWORK_FILE).open("wb") as file:  # a full disk is then an OSError
        torch.save(_in_half(network), file)


class HalfTower(TorchTower):
    def __init__(self, folder: Path, device: str) -> None:
        super().__init__(folder, device, lossy=True)
        with torch.serialization.safe_globals([Network, Patches, Block, Linear, Norm]):
            path = folder / _NETWORK_FILE
            self._network: Network = torch.load(path, device, weights_only=True, mmap=True)
        for block in self._network.blocks:
            if block.activation == "quick_gelu":  # it is silu(a x) / a: one kernel for three
                block.up.weight *= QUICK_GELU_SLOPE
                block.up.bias *= QUICK_GELU_SLOPE
                block.down.weight /= QUICK_GELU_SLOPE

    def _features(self, batch: Tensor, *, half: bool) -> Tensor:
        network = self._network
        x = _embed(batch, network, torch.float16 if half else torch.float32)  # [B, L, W]
        x = _norm(x, network.first_norm)
        *blocks, last = network.blocks
        for block in blocks:
            x = _mlp(_attention(x, block, causal=network.causal), block)
        x = _attention(x, last, causal=network.causal)
        # Of a causal text the end token counts, which has the largest id.
        token = batch.argmax(1) if network.causal else network.pooled_token
        pooled = _mlp(x[torch.arange(len(x), device=x.device), token], last)
        pooled = _norm(pooled, network.last_norm)
        return _linear(pooled, network.projection) if network.projection else pooled


def _embed(batch: Tensor, network: Network, dtype: torch.dtype) -> Tensor:
    patches = network.embedding
    if not isinstance(patches, Patches):
        return patches[batch].to(dtype) + network.positions[: batch.shape[1]]
    (down, across), (high, wide) = patches.grid, patches.size
    x = batch[:, : down * high, : across * wide].reshape(-1, down, high, across, wide * 3)
    x = x.transpose(2, 3).reshape(len(batch), down * across, -1)
    x = (x.to(dtype) - patches.mean) / patches.std
    x = functional.linear(x, patches.projection.to(dtype))
    class_tokens = len(network.positions) - down * across
    return functional.pad(x, (0, 0, class_tokens, 0)) + network.positions


def _attention(x: Tensor, block: Block, *, causal: bool) -> Tensor:
    normed = _norm(x, block.attention_norm)
    if isinstance(block.query, Linear):
        query = _linear(normed, block.query)
    else:
        query = block.query.to(x.dtype).repeat(len(x), 1, 1)
    query, key, value = (
        each.unflatten(2, (block.heads, -1)).transpose(1, 2)  # [B, heads, L, W / heads]
        for each in (query, _linear(normed, block.key), _linear(normed, block.value))
    )
    mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=causal)
    attended = _linear(mixed.transpose(1, 2).flatten(2), block.output)
    return x + attended if isinstance(block.query, Linear) else attended


def _mlp(x: Tensor, block: Block) -> Tensor:
    hidden = _activate(_linear(_norm(x, block.mlp_norm), block.up), block.activation)
    return x + _linear(hidden, block.down)


def _activate(x: Tensor, activation: Activation) -> Tensor:
    if activation == "quick_gelu":
        return functional.silu(x, inplace=True)  # its slope is in the weights
    return functional.gelu(x, approximate="tanh" if activation == "gelu_tanh" else "none")


def _linear(x: Tensor, layer: Linear) -> Tensor:
    return functional.linear(x, layer.weight.to(x.dtype), layer.bias.to(x.dtype))


def _norm(x: Tensor, norm: Norm | None) -> Tensor:
    if norm is None:
        return x
    weight, bias = norm.weight.to(x.dtype), norm.bias.to(x.dtype)
    return functional.layer_norm(x, x.shape[-1:], weight, bias, norm.epsilon)


def _in_half(part: Any) -> Any:
    if isinstance(part, Tensor):
        return part.to(torch.float16, memory_format=torch.contiguous_format)
    if isinstance(part, list):
        return [_in_half(each) for each in part]
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **{f.name: _in_half(getattr(part, f.name)) for f in fields(part)})
    return part
