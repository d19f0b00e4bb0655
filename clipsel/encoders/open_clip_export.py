"""Reads open_clip's and timm's transformers into a Network, and its tokenizers into a Template.

Nothing here is trusted: preparation compares tokens and vectors with open_clip's own before a run
uses them, which also catches every variant of these classes that is not read here.
"""

from pathlib import Path
from typing import Any

import tokenizers
import torch
from open_clip.model import CLIP
from open_clip.tokenizer import DEFAULT_CONTEXT_LENGTH, bytes_to_unicode
from open_clip.transformer import QuickGELU, TextTransformer, VisionTransformer
from timm import layers as timm_layers
from timm.models.vision_transformer import VisionTransformer as TimmTransformer
from tokenizers import Regex, pre_tokenizers
from tokenizers.models import BPE
from torch import Tensor, nn

from clipsel.decoding import Preprocess
from clipsel.encoders import hub
from clipsel.encoders.encoder import ModelCard
from clipsel.encoders.network import Activation, Block, Linear, Network, Norm, Patches
from clipsel.encoders.tokenizer import Template, markers_of
from clipsel.errors import UnavailableError
from clipsel.items import Modality

_USUAL_PADDING = ("<pad>", "[PAD]")


def read_network(model: Any, modality: Modality, preprocess: Preprocess | None) -> Network:
    """Read one side of a model, or raise if a Network cannot describe its architecture."""
    if modality == "text" or preprocess is None:
        return _text(model)
    if type(model.visual) is VisionTransformer:
        return _open_clip_vision(model.visual, preprocess)
    if type(getattr(model.visual, "trunk", None)) is TimmTransformer:
        return _timm_vision(model.visual, preprocess)
    raise NotImplementedError("not a vision transformer")


def is_causal(model: Any) -> bool:
    """Tell whether the text side is pooled at the end token, which sees nothing after it."""
    if type(model) is CLIP:
        return model.text_pool_type == "argmax" and model.attn_mask is not None
    text: Any = getattr(model, "text", None)
    if type(text) is not TextTransformer:
        return False
    return text.pool_type == "argmax" and text.attn_mask is not None and text.cls_emb is None


def _text(model: Any) -> Network:
    tower = model if type(model) is CLIP else model.text
    pool = model.text_pool_type if tower is model else tower.pool_type
    if not is_causal(model) and (pool not in ("first", "last") or tower.attn_mask is not None):
        raise NotImplementedError(f"text pooled by {pool}")
    return Network(
        embedding=tower.token_embedding.weight,
        positions=tower.positional_embedding,
        first_norm=None,
        blocks=[_block(block) for block in tower.transformer.resblocks],
        causal=is_causal(model),
        pooled_token=0 if pool == "first" else -1,
        last_norm=_norm(tower.ln_final),
        projection=_projection(tower.text_projection),
    )


def _open_clip_vision(tower: Any, preprocess: Preprocess) -> Network:
    if tower.pool_type != "tok" or tower.attn_pool:
        raise NotImplementedError("not pooled at the class token")
    positions = tower.positional_embedding.clone()
    positions[0] += tower.class_embedding
    return Network(
        embedding=_patches(tower.conv1, tower.grid_size, preprocess),
        positions=positions,
        first_norm=_optional_norm(tower.ln_pre),
        blocks=[_block(block) for block in tower.transformer.resblocks],
        causal=False,
        pooled_token=0,
        last_norm=_norm(tower.ln_post),
        projection=_projection(tower.proj),
    )


def _timm_vision(tower: Any, preprocess: Preprocess) -> Network:
    trunk = tower.trunk
    if trunk.global_pool not in ("token", "map"):
        raise NotImplementedError(f"pictures pooled by {trunk.global_pool}")
    convolution = trunk.patch_embed.proj
    class_tokens = trunk.num_prefix_tokens
    positions = trunk.pos_embed[0].clone()
    positions[class_tokens:] += _linear(convolution).bias
    if trunk.cls_token is not None:
        positions[0] += trunk.cls_token.flatten()
    blocks = [_timm_block(block) for block in trunk.blocks]
    if trunk.attn_pool:
        blocks.append(_attention_pool(trunk.attn_pool, trunk.norm))
    return Network(
        embedding=_patches(convolution, trunk.patch_embed.grid_size, preprocess),
        positions=positions,
        first_norm=_optional_norm(trunk.norm_pre),
        blocks=blocks,
        causal=False,
        pooled_token=0,
        last_norm=None if trunk.attn_pool else _norm(trunk.norm),
        projection=_projection(getattr(tower.head, "proj", trunk.head)),
    )


def _timm_block(block: Any) -> Block:
    query, key, value = _split(_linear(block.attn.qkv), 3)
    return Block(
        attention_norm=_norm(block.norm1),
        query=query,
        key=key,
        value=value,
        heads=block.attn.num_heads,
        output=_linear(block.attn.proj, block.ls1),
        mlp_norm=_norm(block.norm2),
        up=_linear(block.mlp.fc1),
        activation=_activation(block.mlp.act),
        down=_linear(block.mlp.fc2, block.ls2),
    )


def _block(block: Any) -> Block:
    joined = Linear(block.attn.in_proj_weight, block.attn.in_proj_bias)
    query, key, value = _split(joined, 3)
    return Block(
        attention_norm=_norm(block.ln_1),
        query=query,
        key=key,
        value=value,
        heads=block.attn.num_heads,
        output=_linear(block.attn.out_proj, block.ls_1),
        mlp_norm=_norm(block.ln_2),
        up=_linear(block.mlp.c_fc),
        activation=_activation(block.mlp.gelu),
        down=_linear(block.mlp.c_proj, block.ls_2),
    )


def _attention_pool(pool: Any, norm: Any) -> Block:
    key, value = _split(_linear(pool.kv), 2)
    return Block(
        attention_norm=_norm(norm),
        query=pool.q(pool.latent).flatten(),
        key=key,
        value=value,
        heads=pool.num_heads,
        output=_linear(pool.proj),
        mlp_norm=_norm(pool.norm),
        up=_linear(pool.mlp.fc1),
        activation=_activation(pool.mlp.act),
        down=_linear(pool.mlp.fc2),
    )


def _patches(convolution: Any, grid: tuple[int, int], preprocess: Preprocess) -> Patches:
    high, wide = convolution.kernel_size
    mean = convolution.weight.new_tensor(preprocess.mean).repeat(high * wide) * 255
    std = convolution.weight.new_tensor(preprocess.std).repeat(high * wide) * 255
    projection = convolution.weight.permute(0, 2, 3, 1).flatten(1)
    return Patches(preprocess.size, grid, (high, wide), mean, std, projection)


def _linear(layer: Any, layer_scale: Any = None) -> Linear:
    weight = layer.weight
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias
    gamma = getattr(layer_scale, "gamma", None)
    if gamma is not None:
        return Linear(weight * gamma[:, None], bias * gamma)
    return Linear(weight, bias)


def _split(layer: Linear, parts: int) -> list[Linear]:
    return list(map(Linear, layer.weight.chunk(parts), layer.bias.chunk(parts)))


def _projection(layer: Any) -> Linear | None:
    if isinstance(layer, Tensor):
        return Linear(layer.T, layer.new_zeros(layer.shape[1]))
    return None if layer is None or isinstance(layer, nn.Identity) else _linear(layer)


def _norm(layer: Any) -> Norm:
    bias = torch.zeros_like(layer.weight) if layer.bias is None else layer.bias
    return Norm(layer.weight, bias, layer.eps)


def _optional_norm(layer: Any) -> Norm | None:
    return None if isinstance(layer, nn.Identity) else _norm(layer)


def _activation(layer: Any) -> Activation:
    if isinstance(layer, QuickGELU | timm_layers.activations.QuickGELU):
        return "quick_gelu"
    if isinstance(layer, timm_layers.GELUTanh) or getattr(layer, "approximate", "") == "tanh":
        return "gelu_tanh"
    if isinstance(layer, nn.GELU | timm_layers.GELU):
        return "gelu"
    raise NotImplementedError(f"the activation {type(layer).__name__}")


def read_tokenizer(card: ModelCard, stock: Any) -> tuple[Any, Template]:
    """Rebuild open_clip's tokenizer `stock`. Without it, the model's tokenizer.json is read."""
    if card.text_config.get("tokenizer_type") == "tiktoken":
        return _from_tiktoken(stock, card.tokenizer_options.get("clean"))
    if card.text_config.get("hf_tokenizer_name"):
        return _from_hugging_face(card, stock)
    merges = sorted(stock.bpe_ranks, key=stock.bpe_ranks.get)
    # Its pattern starts with one alternative for each marker.
    words = stock.pat.pattern.split("|", len(stock.all_special_ids))[-1]
    backend = _byte_level(BPE(stock.encoder, merges, end_of_word_suffix="</w>"), f"(?i){words}")
    cleaning = card.tokenizer_options.get("clean", "lower")
    start = [stock.sot_token_id]
    end = [stock.eot_token_id]
    return backend, Template(cleaning, stock.context_length, start, end, padding=0, by_word=True)


def _from_tiktoken(stock: Any, cleaning: Any) -> tuple[Any, Template]:
    """tiktoken joins any two neighbours that make a token, the token of the lowest rank first."""
    letters = bytes_to_unicode()
    ranks = {
        "".join(letters[byte] for byte in token): rank
        for token, rank in stock.enc._mergeable_ranks.items()
    }
    merges = [
        (token[:place], token[place:])
        for token in sorted(ranks, key=ranks.__getitem__)
        for place in range(1, len(token))
        if token[:place] in ranks and token[place:] in ranks
    ]
    # In its patterns {1,3}+ is possessive. Here it would repeat.
    words = stock.enc._pat_str.replace("}+", "}")
    backend = _byte_level(BPE(ranks, merges, ignore_merges=True), words)
    start = [stock.sot_token_id] if stock.add_bos else []
    end = [stock.eot_token_id] if stock.add_eos else []
    return backend, Template(cleaning, stock.context_length, start, end, stock.pad_token_id)


def _from_hugging_face(card: ModelCard, stock: Any) -> tuple[Any, Template]:
    config = card.text_config
    options = card.tokenizer_options
    if stock is None:
        backend, padding = _from_file(hub.tokenizer_folder(card) or Path())
    else:
        backend = stock.tokenizer.backend_tokenizer
        padding = stock.pad_token_id or 0
    start, end = markers_of(backend)
    tail = []
    if config.get("tokenizer_mode") == "clips":
        start = [stock.tokenizer.bos_token_id]
        end = [stock.tokenizer.eos_token_id]
        tail = [stock.tokenizer.cls_token_id]
    elif options.get("strip_sep_token"):
        end = [padding] * len(end)
    context = config.get("context_length", DEFAULT_CONTEXT_LENGTH)
    cleaning = options.get("clean", "whitespace")
    return backend, Template(cleaning, context, start, end, padding, tail)


def _from_file(folder: Path) -> tuple[Any, int]:
    """Return the tokenizer, and the id that it pads with."""
    backend = tokenizers.Tokenizer.from_file(str(folder / hub.TOKENIZER))
    settings = folder / hub.TOKENIZER_SETTINGS
    named = hub.read_config(settings if settings.exists() else None).get("pad_token")
    named = named["content"] if isinstance(named, dict) else named
    candidates = [named] if named else _USUAL_PADDING
    for token in candidates:
        padding = backend.token_to_id(token)
        if padding is not None:
            return backend, padding
    raise UnavailableError(f"{settings} must name the tokenizer's pad_token")


def _byte_level(model: Any, words: str) -> Any:
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return backend
