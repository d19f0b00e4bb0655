"""A Hugging Face Hub on the loopback, and tiny models with each family of tokenizer."""

import hashlib
import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from tests.helpers import TINY

TEXTS = ["a small kitten", "The jet airliner landed late!", "where is it?", "Two naïve cats, 35"]
FAMILIES = {  # the tokenizer's class in transformers, and what open_clip is told
    "siglip": ("T5Tokenizer", {"tokenizer_kwargs": {"clean": "canonicalize"}}),
    "siglip2": ("GemmaTokenizer", {"tokenizer_kwargs": {"clean": "canonicalize"}}),
    "bert": ("BertTokenizer", {"tokenizer_kwargs": {"strip_sep_token": True}}),
    "vocab.txt": ("BertTokenizer", {}),
    "roberta": ("RobertaTokenizer", None),
    "xlm-roberta": ("XLMRobertaTokenizer", None),
}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append((self.path, constants.HF_HUB_OFFLINE))
        repository, _, place = self.path.strip("/").partition("/resolve/")
        revision, _, name = place.partition("/")
        # Another revision than main lies beside it, as ORG/REPO@REVISION.
        snapshot = hub.folder / (repository if revision == "main" else f"{repository}@{revision}")
        file = snapshot / name
        content = file.read_bytes() if file.is_file() else b""
        status, code = (200, "") if file.exists() else (404, "EntryNotFound")
        if not snapshot.is_dir():
            status = 404
            code = "RevisionNotFound"
        if not (hub.folder / repository).is_dir():
            status = 401
            code = "RepoNotFound"
        if repository in hub.gated:
            status = 401
            code = "GatedRepo"
        self.send_response(status)
        self.send_header("X-Error-Code", "" if hub.mirror else code)
        self.send_header("X-Repo-Commit", hub.commit if revision == "main" else "f" * 40)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", len(content))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder, hub_cache):
    """Serves folder/ORG/REPO to this process, whose hub cache starts empty."""
    (folder / "org").mkdir(parents=True)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub,
        pytest.MonkeyPatch.context() as patch,
    ):
        hub.folder = folder
        hub.requests = []
        hub.gated = set()
        hub.commit = "1" * 40
        hub.mirror = False
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "ENDPOINT", endpoint)
        patch.setattr(constants, "HF_HUB_CACHE", str(hub_cache))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)  # whatever the environment says
        patch.setattr("huggingface_hub.utils._headers.get_token", lambda: None)
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        try:
            yield hub
        finally:
            hub.shutdown()


def publish(folder, family):
    """Writes org/model, whose words are in org/words. Returns the same model as a local-dir."""
    import open_clip
    import torch
    import transformers
    from safetensors.torch import save_file

    model, words, local = (folder / name for name in ("org/model", "org/words", "local"))
    kind, options = FAMILIES[family]
    tokenizer = getattr(transformers, kind)().train_new_from_iterator(TEXTS * 3, 300)
    tokenizer.save_pretrained(words)
    size = {"context_length": 40, "vocab_size": len(tokenizer)}
    if options is None:
        layers = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
        transformers.AutoConfig.for_model(
            family, hidden_size=32, vocab_size=len(tokenizer), **layers
        ).save_pretrained(words)
        (words / "tokenizer_config.json").write_text("{}")  # as bare as the real ones
        text = size | {"hf_model_name": str(words), "hf_pooler_type": "mean_pooler"}
    else:
        text = TINY["text_cfg"] | size | options | {"no_causal_mask": True, "pool_type": "last"}
    if family == "vocab.txt":
        vocabulary = tokenizer.get_vocab()
        (words / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)), "utf-8")
        (words / "tokenizer.json").unlink()
    config = TINY | {"text_cfg": text | {"hf_tokenizer_name": str(words)}}

    torch.manual_seed(0)
    built = config | {"text_cfg": text | {"hf_model_pretrained": False}}
    shutil.copytree(words, local)
    save_file(open_clip.CustomTextCLIP(**built).state_dict(), local / "open_clip_model.safetensors")
    document = json.dumps({"model_cfg": config | {"custom_text": True}})
    (local / "open_clip_config.json").write_text(document)
    model.mkdir(parents=True)
    shutil.copy(local / "open_clip_model.safetensors", model)
    (model / "open_clip_config.json").write_text(document.replace(str(words), "org/words"))
    return f"local-dir:{local}"
