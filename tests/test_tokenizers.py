"""The one stored tokenizer against open_clip's own, for each family."""

import sys
from pathlib import Path

import open_clip
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import clipsel
from clipsel.encoders.cache import Cache
from clipsel.encoders.engines import load_model, locate
from clipsel.encoders.tokenizer import Tokenizer, write_tokenizer
from tests.helpers import TINY, save_model, stock_vectors
from tests.vocabularies import save_vocabulary

CONTEXT = 160
MARKED = "a <end_of_text> b<start_of_text> &lt;END_OF_TEXT&gt; </s> c<s> <pad> <|endoftext|> end"
HUGGING_FACE = {"hf_tokenizer_name": "someone/tokenizer"}
FAMILIES = {  # the kind of vocabulary, and the text side's settings
    "clip": (None, {}),
    "clip, cased": (None, {"tokenizer_kwargs": {"clean": "whitespace_underscore"}}),
    "siglip": ("unigram", HUGGING_FACE | {"tokenizer_kwargs": {"clean": "canonicalize"}}),
    "xlm-roberta": ("unigram", HUGGING_FACE),
    "roberta": ("bpe", HUGGING_FACE),
    "clipa": ("wordpiece", HUGGING_FACE | {"tokenizer_kwargs": {"strip_sep_token": True}}),
    "clips": ("wordpiece", HUGGING_FACE | {"tokenizer_mode": "clips"}),
    "tiktoken": ("tiktoken", {"tokenizer_type": "tiktoken"}),
}


def family_model(family, **settings):
    kind, own = FAMILIES[family]
    text = TINY["text_cfg"] | {"context_length": CONTEXT} | own | settings
    if kind == "tiktoken":
        text["tiktoken_bpe_path"] = str(Path("m/ranks.tiktoken").absolute())
        text["tiktoken_config_path"] = str(Path("m/ranks.json").absolute())
    name = save_model(Path("m").absolute(), config=TINY | {"text_cfg": text})
    if kind:
        save_vocabulary(kind, Path("m"))
    return name


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_are_open_clips_but_a_marker_is_plain_text(family):
    name = family_model(family)
    model = load_model(locate(name, Cache()), Cache())
    model.causal = False  # so that its padding shows
    write_tokenizer(*model.tokenizer(), Path())
    ours = Tokenizer(Path())
    stock = open_clip.get_tokenizer(name)
    letters = st.characters(max_codepoint=0x1F64F, exclude_categories=["Cs", "Cn"])

    @given(st.text(letters, max_size=20) | st.text(st.characters(max_codepoint=127), max_size=40))
    @example("I'LL pay $3.50, it's \u017fo '\u017f Ã© İ ½ ! a_cat &amp;amp; 12345")
    def agree(text):
        tokens = ours([text])
        assert tokens.ids.tolist() == stock([text]).tolist()
        assert not tokens.cut.any()

    agree()
    marked, plain = ours([MARKED, "end"]).ids.tolist()
    for marker in {stock.sot_token_id, stock.eot_token_id}:
        assert marked.count(marker) == plain.count(marker)
    padding = stock.pad_token_id or 0
    own = [each for each in marked[:-1] if each != padding]
    assert marked[: len(own)] == own
    assert len(own) > 20


def test_what_follows_a_marker_counts(prepared):
    Path("t.txt").write_text("note <end_of_text> a kitten")
    found = clipsel.embed("t.txt", model=prepared[0], precision="fp32").batch.vectors
    spelled = stock_vectors(prepared[0], texts=["note < end _ of _ text > a kitten"])
    assert found == pytest.approx(spelled, abs=1e-4)


def test_siglips_texts_need_no_transformers(monkeypatch):
    name = family_model("siglip", no_causal_mask=True, pool_type="last")
    texts = ["It purrs!", "a small kitten sleeps"]
    expected = stock_vectors(name, texts=texts)
    Path("t.txt").write_text("\n".join(texts))
    monkeypatch.setitem(sys.modules, "transformers", None)
    found = clipsel.embed("t.txt", model=name, precision="fp32").batch.vectors
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_damaged_tokenizer_is_named(cli):
    name = family_model("siglip")
    Path("m/tokenizer.json").write_text("{")
    Path("t.txt").write_text("a cat")
    assert cli("embed", "t.txt", "--model", name, "-o", "v.npy").refused("tokenizer", code=3)


def test_options_that_only_transformers_knows_are_applied():
    name = family_model("roberta", tokenizer_kwargs={"add_bos_token": False, "add_eos_token": True})
    texts = ["It purrs!", "a small kitten sleeps"]
    assert open_clip.get_tokenizer(name)(texts)[0, 0] != 0  # the file's own <s>
    Path("t.txt").write_text("\n".join(texts))
    found = clipsel.embed("t.txt", model=name, precision="fp32").batch.vectors
    assert found == pytest.approx(stock_vectors(name, texts=texts), abs=1e-4)


def test_tokens_unlike_open_clips_are_refused(cli, prepared, monkeypatch):
    monkeypatch.setattr("clipsel.encoders.tokenizer._clean", lambda text, cleaning: text)
    Path("t.txt").write_text("a cat")
    done = cli("embed", "t.txt", "--model", prepared[0], "-o", "v.npy")
    assert done.refused("cannot tokenize", code=3)


def test_vectors_that_ignored_such_options_are_not_served(monkeypatch):
    name = family_model("roberta", tokenizer_kwargs={"add_bos_token": False, "add_eos_token": True})
    Path("t.txt").write_text("It purrs!")
    with monkeypatch.context() as earlier:
        earlier.setattr("clipsel.encoders.encoder.ModelCard.has_unusual_tokenizer", False)
        earlier.setattr("clipsel.encoders.engines._VERSION", 2)
        earlier.setattr("clipsel.encoders.cached_encoder._PIPELINE", 2)
        wrong = clipsel.embed("t.txt", model=name, precision="fp32").batch.vectors
    found = clipsel.embed("t.txt", model=name, precision="fp32").batch.vectors
    assert found == pytest.approx(stock_vectors(name, texts=["It purrs!"]), abs=1e-4)
    assert found != pytest.approx(wrong, abs=1e-2)
