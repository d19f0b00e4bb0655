"""A picture model that stops early, and gives its inner layers in place of the embedding.

Its card says so, and the engines, their check, the cache and Ray take it for any model.
"""

import re
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from clipsel.encoders.encoder import ModelCard
from clipsel.items import Modality

if TYPE_CHECKING:
    from torch import Tensor

    from clipsel.encoders.network import Network

_SIXTHS = (2, 3, 4, 5)  # of the model: earlier layers see little, and neighbours say the same
# The layers and channels of timm's ViTs, whose config holds only a name.
_TIMM_SIZES = {
    "tiny": (12, 192),
    "small": (12, 384),
    "base": (12, 768),
    "large": (24, 1024),
    "so400m": (27, 1152),
}


def layer_count(card: ModelCard) -> int:
    """Give the layers of a model's picture transformer, or 0 if it has none that can be read."""
    return _shape(card)[0]


def usual_depths(card: ModelCard) -> list[int]:
    """List the layers that are read, of which 1 is the first."""
    return sorted({round(layer_count(card) * sixths / 6) for sixths in _SIXTHS} - {0})


def stopping_at(card: ModelCard, depth: int) -> ModelCard:
    """Give the card of the model up to this layer, on a view of the whole picture."""
    earlier = [layer for layer in usual_depths(card) if layer < depth]
    _, channels = _shape(card)
    return replace(card, inner_layers=(*earlier, depth), channels=channels)


class InnerLayers:
    """Offers what preparation and the towers ask of a loaded model."""

    causal = False

    def __init__(self, network: "Network") -> None:
        self._network = network

    def network(self, modality: Modality) -> "Network":
        return self._network

    def features(self, batch: "Tensor", *, half: bool) -> "Tensor":
        return self._network.features(batch, half=half)

    def to(self, device: Any) -> "InnerLayers":
        return InnerLayers(self._network.to(device))

    def check_resizing(self, pictures: list[bytes]) -> None:
        """No other library has this view to agree with."""


def _shape(card: ModelCard) -> tuple[int, int]:
    """Give the layers and channels."""
    config = card.architecture.get("vision_cfg") or {}
    if config.get("timm_model_name"):
        size = re.match(r"vit_([a-z0-9]+)_patch", config["timm_model_name"])
        layers, channels = _TIMM_SIZES.get(size[1] if size else "", (0, 0))
        changes = config.get("timm_model_kwargs") or {}
        return changes.get("depth", layers), changes.get("embed_dim", channels)
    if isinstance(config.get("layers"), int):  # a ResNet has a list
        return config["layers"], config.get("width", 768)
    return 0, 0
