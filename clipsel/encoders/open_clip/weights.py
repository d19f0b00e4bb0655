"""A digest of a model's weights that does not depend on the kind of file they came in."""

import hashlib
import json
import struct

import torch
from open_clip.factory import load_state_dict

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


def weights_digest(path: str, file_digest: bytes) -> bytes:
    """The SHA-256 of the tensors as a safetensors file without metadata, which most files are."""
    ranks = {dtype: rank for rank, dtype in enumerate(_TYPES)}
    tensors = sorted(
        load_state_dict(path).items(), key=lambda each: (ranks.get(each[1].dtype, -1), each[0])
    )
    header = _header(tensors)
    with open(path, "rb") as file:
        if file.read(len(header)) == header:
            return file_digest
    digest = hashlib.sha256(header)
    for _, tensor in tensors:
        digest.update(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.digest()


def _header(tensors: list[tuple[str, torch.Tensor]]) -> bytes:
    entries, start = {}, 0
    for name, tensor in tensors:
        entries[name] = {
            "dtype": _TYPES.get(tensor.dtype, str(tensor.dtype)),
            "shape": tensor.shape,
            "data_offsets": (start, start + tensor.nbytes),
        }
        start += tensor.nbytes
    text = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text
