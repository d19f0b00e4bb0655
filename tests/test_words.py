"""The words that mark classes, on vectors whose truth is known."""

from itertools import combinations

import msgspec
import numpy as np
import pytest
from scipy.stats import permutation_test
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import load_vocabulary, word_vectors
from clipsel.errors import InputError
from clipsel.explaining.maps import project
from clipsel.explaining.permutation import p_values
from clipsel.explaining.vocabulary import Vocabulary, built_in_words
from clipsel.explaining.words import describe_change, explain_pairs
from clipsel.items import Batch, Item, Origin, unit_rows
from clipsel.log import RunLog
from clipsel.render.wording import word_list
from clipsel.settings import Settings
from tests.helpers import cloud, stock_vectors

WIDTH = 96
WORDS = ["plaid", "tartan", "wool", "shoes", *(f"word{number}" for number in range(200))]
DIRECTIONS = unit_rows(np.random.default_rng(0).normal(size=(len(WORDS), WIDTH)))
DIRECTIONS[1] = unit_rows(DIRECTIONS[:1] + 0.4 * DIRECTIONS[1:2])[0]


def vocabulary(*own):
    own_vectors = DIRECTIONS[[WORDS.index(word) for word in own]]
    return Vocabulary(WORDS, DIRECTIONS, list(own), own_vectors, DIRECTIONS[-1])


def pictures(label, count, random, word="plaid", strength=0.0):
    rows = random.normal(size=(count, WIDTH)) + strength * DIRECTIONS[WORDS.index(word)]
    return Batch([Item("", label, "image")] * count, unit_rows(rows))


def texts(**classes):
    items = [Item("", name, "text", text=text) for name, each in classes.items() for text in each]
    return Batch(items, np.ones((len(items), 2), np.float32))


def explained(batch, given=None, own_words=()):
    groups = np.arange(len(batch.items))
    return explain_pairs(batch, groups, [("a", "b")], given, 0, own_words)[0]


@pytest.fixture
def shirts():
    random = np.random.default_rng(1)
    return Batch.join([pictures("a", 40, random, "plaid", 2), pictures("b", 30, random, "wool", 2)])


def test_each_side_gets_its_word_and_no_synonym(shirts):
    document = msgspec.to_builtins(explained(shirts, vocabulary()))
    assert document["classes"] == ["a", "b"]
    [first, *rest], [second, *_] = document["words"].values()
    assert (first["word"], second["word"]) == ("plaid", "wool")
    assert "tartan" not in [word["word"] for word in rest]
    assert 0.8 < first["auc"] < 0.98  # the truth is 0.92


def test_own_words_are_always_listed_once(shirts):
    words = explained(shirts, vocabulary("wool", "shoes")).words
    own = {word.word: (name, word) for name in "ab" for word in words[name] if word.own}
    assert [word.word for word in words["b"]].count("wool") == 1
    for name, word in own.values():
        inside = [item.label == name for item in shirts.items]
        scores = shirts.vectors @ DIRECTIONS[WORDS.index(word.word)]
        assert word.auc == pytest.approx(roc_auc_score(inside, scores), abs=1e-4)
    assert (own["wool"][0], own["wool"][1].significant) == ("b", True)
    assert word_list([own["shoes"][1]]).endswith("(could be chance)")


def test_the_auc_is_that_of_the_word_on_the_examples():
    [word] = explained(texts(a=["x"] * 18 + ["z"] * 12, b=["z"] * 30)).words["a"]
    assert (word.word, word.auc) == ("x", 0.8)


def test_the_permutation_test_agrees_with_scipy():
    inside = np.arange(14) > 6
    values = np.random.default_rng(0).normal(size=14) + np.arange(14) / 8
    sides = values[inside], values[~inside]
    exact = permutation_test(sides, lambda first, _: first.sum(), alternative="greater")
    sums = lambda orders: (inside[orders] @ values)[:, None]  # noqa: E731
    [found] = p_values(sums, np.zeros(14, int), 20_000, np.random.default_rng(0))
    assert found == pytest.approx(exact.pvalue, abs=0.005)
    assert 0.01 < found < 0.5
    assert p_values(sums, inside.astype(int), 100, np.random.default_rng(0)) == [1]


@pytest.mark.parametrize(("classes", "views"), [("ab", 1), ("abcd", 1), ("ab", 4)])
def test_meaningless_labels_seldom_get_a_word(classes, views):
    random = np.random.default_rng(3)
    shown = 0
    pairs = [*combinations(classes, 2)][:5]
    for seed in range(100):
        batch = Batch.join([pictures(name, 12, random) for name in classes])
        groups = np.repeat(np.arange(len(batch.items)), views)
        found = explain_pairs(batch.take(groups.tolist()), groups, pairs, vocabulary(), seed)
        shown += any(words for pair in found for words in pair.words.values())
    assert shown <= 5


def test_groups_that_span_both_classes_are_compared_within():
    random = np.random.default_rng(4)
    before = pictures("a", 20, random)
    after = Batch([Item("", "b", "image")] * 20, unit_rows(before.vectors + 0.1 * DIRECTIONS[2]))
    groups = np.tile(np.arange(20), 2)
    [pair] = explain_pairs(Batch.join([before, after]), groups, [("a", "b")], vocabulary(), 0)
    assert "wool" in [word.word for word in pair.words["b"]]
    assert explained(Batch.join([before, after]), vocabulary()).words["b"] == []


@pytest.mark.parametrize("count", [12, 400])
def test_texts_that_differ_in_one_word_within_each_group_get_that_word(count):
    tickets = [f"ticket {n} about the {WORDS[n % 7]}" for n in range(count)]
    fixed, failed = ([f"{ticket} {end}" for ticket in tickets] for end in ("works", "failed"))
    batch = texts(a=fixed, b=failed)
    groups = np.tile(np.arange(count), 2)
    [pair] = explain_pairs(batch, groups, [("a", "b")], None, 0)
    assert [(word.word, word.auc) for word in pair.words["b"]] == [("failed", 1)]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_tiny_classes_get_no_words(count):
    random = np.random.default_rng(5)
    batch = Batch.join([pictures("a", count, random, "plaid", 50), pictures("b", count, random)])
    assert explained(batch, vocabulary()).words == {"a": [], "b": []}


def test_texts_are_explained_by_their_own_phrases():
    fees = [f"Why an Exchange rate{'s' * (n % 2)}, on day {n}?" for n in range(20)]
    cards = [f"{'I can’t' if n < 15 else 'Please'} unblock it on day {n}" for n in range(20)]  # noqa: RUF001
    words = explained(texts(a=fees, b=cards), own_words=["CAN'T", "block", "rate"]).words
    assert (words["a"][0].word, words["a"][0].auc) == ("why an exchange", 1)
    assert set(words["a"][0].examples) < set(fees)
    assert len(words["a"][0].examples) == 2
    assert [word.word for word in words["b"] if not word.own] == ["unblock it on"]
    own = {word.word: word.auc for name in "ab" for word in words[name] if word.own}
    assert own == {"CAN'T": 0.875, "block": 0.5, "rate": 0.75}


def test_texts_without_spaces_have_phrases_too():
    batch = texts(a=[f"{n}汇率。" for n in range(12)], b=[f"{n}密码。" for n in range(12)])
    assert [word.word for word in explained(batch).words["a"]] == ["汇率"]


def test_texts_that_share_no_word_get_none():
    assert explained(texts(a=["one", "two"], b=["three", "four"])).words == {"a": [], "b": []}


def test_the_vectors_of_texts_are_not_enough():
    with pytest.raises(InputError, match="give the texts"):
        explained(texts(a=[None] * 5, b=[None] * 5))


def test_drift_names_a_subject_that_a_fifth_of_the_new_items_have():
    random = np.random.default_rng(6)
    groups = np.arange(400)
    old = pictures("", 200, random)
    usual = pictures("", 160, random)
    mixed = Batch.join([usual, pictures("", 40, random, "shoes", 4)])
    assert describe_change(old, mixed, groups, vocabulary(), 0) == ["more shoes"]
    assert describe_change(mixed, old, groups, vocabulary(), 0) == ["less shoes"]
    assert describe_change(old, usual, groups[:360], vocabulary(), 0) == []
    assert describe_change(old, mixed, groups, None, 0) == []


def test_drift_names_what_texts_say_and_how_long_they_are():
    old = texts(x=[f"card {n}" for n in range(30)])
    new = texts(x=[f"card {n} reimbursement" for n in range(30)])
    assert describe_change(old, new, np.arange(60), None, 0) == ["longer", 'more "reimbursement"']


def test_the_built_in_words_are_tidy_and_do_not_say_who_a_person_is():
    words = built_in_words()
    assert len(set(map(str.lower, words))) == len(words) > 2000
    assert all(word == word.strip(" ,") and word for word in words)
    banned = {"man", "woman", "boy", "girl", "child", "elderly", "ape", "gorilla", "monkey"}
    assert banned.isdisjoint(part for word in words for part in word.lower().split())


def test_the_vocabulary_is_the_models_own_and_is_cached(tiny, monkeypatch):
    def loaded():
        space = EmbeddingSpace([], Settings(model=tiny, precision="fp32"), RunLog(), embeds=True)
        return load_vocabulary(space, ["cat"])

    first = loaded()
    stock = stock_vectors(tiny, texts=[f"a photo of a {word}." for word in first.words])
    assert np.allclose(unit_rows(first.vectors), unit_rows(stock - stock.mean(0)), atol=1e-3)
    assert first.own_words == ["cat"]
    assert np.array_equal(first.own_vectors[0], first.vectors[first.words.index("cat")])
    monkeypatch.delattr("clipsel.encoders.engines.LocalEncoder.tower")
    assert np.array_equal(loaded().vectors, first.vectors)


def test_vectors_of_no_known_model_say_what_is_needed():
    space = EmbeddingSpace([Origin("a.npy", None, 64)], Settings(), RunLog(), embeds=False)
    with pytest.raises(InputError, match="--model"):
        load_vocabulary(space)


@pytest.mark.parametrize("dimensions", [None, [0, 1, 4, 5, 8, 20]])
def test_the_map_is_the_first_two_principal_components(dimensions):
    rows = np.vstack([cloud(0, 90, gap=3), cloud(1, 40, gap=3), cloud(2, 20, gap=3)])
    expected = PCA(2).fit_transform(unit_rows(rows[:, dimensions or slice(None)]))
    points = project(rows, dimensions)
    expected *= np.sign((expected * points).sum(0)) / np.abs(expected).max()
    assert np.allclose(points, expected, atol=1e-3)


@pytest.mark.parametrize(("count", "dimensions"), [(1, None), (2, None), (9, [3])])
def test_the_map_of_next_to_nothing_is_finite(count, dimensions):
    points = project(cloud(0, count), dimensions)
    assert points.shape == (count, 2)
    assert np.abs(points).max() <= 1


def test_a_label_that_is_too_long_is_reported_as_cut(tiny):
    log = RunLog()
    space = EmbeddingSpace([], Settings(model=tiny), log, embeds=True)
    word_vectors(["a " * 1000], "text", space)
    assert len(log.truncated) == 4
