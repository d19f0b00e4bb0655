"""`clipsel find` against its peers, on piles in which one class is 1 to 3% of the items.

The true labels give the answers. `--speed` times the command, Python and the review page instead.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
from sklearn.metrics import average_precision_score, f1_score

import clipsel
from benchmarks.common import print_table
from benchmarks.peers import find_script
from benchmarks.peers.find_script import log_odds
from benchmarks.timing import CLIPSEL, median, run, scratch
from clipsel.api.space import EmbeddingSpace
from clipsel.api.words import background_vectors, word_vectors
from clipsel.finding.answers import Answers, Change
from clipsel.finding.pile import Pile
from clipsel.finding.search import PAGE
from clipsel.finding.session import Session
from clipsel.items import Item, Origin
from clipsel.log import RunLog
from clipsel.settings import Settings

EXAMPLES = 8
PAGES = 3
LARGEST_PILE = 5000
SMALLEST_SET = 1000
STRENGTHS = (0.003, 0.03, 0.3)  # the peer is shown at the one that does best on each set


def piles(labels, wanted_classes, count, random, shares):
    """Yield a class, its examples' rows and a pile's rows."""
    for name in np.resize(random.permutation(wanted_classes), count):
        own = random.permutation(np.flatnonzero(labels == name))
        rest = random.permutation(np.flatnonzero(labels != name))
        share = random.uniform(*shares)
        odds = share / (1 - share)
        wanted = own[EXAMPLES:][: int(min(len(rest), LARGEST_PILE) * odds)]
        rows = np.concatenate([wanted, rest[: int(len(wanted) / odds)]])
        yield name, own[:EXAMPLES], random.permutation(rows)


def session_of(rows, examples, words=None):
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the pile keeps it)
    file.write(rows.tobytes())
    pile = Pile(file, len(rows), examples)
    answers = Answers([Item("", "", "vector")] * len(rows), pile, None)
    return Session(answers, pile.word_log_odds(*words) if words else 0.0)


def answered(session, said, pages):
    """Answer more pages of questions. Returns the result, and flags for its matches."""
    for _ in range(pages):
        rows = session.questions(PAGE)
        session.answers.ask(rows)
        session.answers.save({row: Change("", "yes" if said[row] else "no") for row in rows})
    return session.found(RunLog()), np.isin(np.arange(len(said)), session.matches())


def peer(rows, examples, said, strength, pages):
    """Logistic regression against 100 rows of the pile, which asks about the least certain."""
    asked = np.zeros(0, int)
    for page in range(pages + 1):
        scores = log_odds(rows, examples, asked, said[asked], strength)
        if page < pages:
            asked = np.concatenate([asked, np.argsort(np.abs(scores))[:PAGE]])
    return scores


def honesty(start, found, matched, truth):
    """Compare what was stated with what is true."""
    figures = {f"{start}: F1": f1_score(truth, matched)}
    figures[f"{start}: states a count"] = found.count is not None
    if found.precision:
        low, high = found.precision.interval
        right = round(truth[matched].mean(), 4)
        figures[f"{start}: precision is off by"] = abs(found.precision.estimate - right)
        figures[f"{start}: precision is covered"] = low <= right <= high
    if found.count:
        low, high = found.count.interval
        ratio = max(found.count.estimate, 0.5) / truth.sum()
        figures[f"{start}: count is off by (median)"] = max(ratio, 1 / ratio)
        figures[f"{start}: count is covered"] = low <= truth.sum() <= high
        figures[f"{start}: count's high over low (median)"] = high / max(low, 1)
    return figures


def trial(rows, truth, examples, words, plain_word, random):
    by_word = session_of(rows, examples[:0], words)
    by_examples = session_of(rows, examples)
    rankings = {
        "word: AP": by_word.search().scores,
        "word: AP of its cosine": rows @ plain_word,
        "examples: AP": by_examples.search().scores,
        "examples: AP of their cosine": rows @ examples.mean(0),
    }
    rankings |= {
        ("examples: AP of the peer", c): peer(rows, examples, truth, c, 0) for c in STRENGTHS
    }
    figures = {name: average_precision_score(truth, each) for name, each in rankings.items()}
    for strength in STRENGTHS:
        scores = peer(rows, examples, truth, strength, PAGES)
        figures["examples: F1 of the peer", strength] = f1_score(truth, scores > 0)
    figures |= honesty("word", *answered(by_word, truth, PAGES), truth)
    found, matched = answered(by_examples, truth, PAGES)
    figures |= honesty("examples", found, matched, truth)
    gain = f1_score(truth, answered(by_examples, truth, PAGES)[1]) - f1_score(truth, matched)
    figures[f"examples: F1 that 60 more answers add, if {found.stage}"] = gain

    careless = truth ^ (random.random(len(truth)) < 0.05)
    _, matched = answered(session_of(rows, examples), careless, PAGES)
    figures["examples: F1, 5% wrong"] = f1_score(truth, matched)
    for start, given in {"word": (examples[:0], words), "examples": (examples,)}.items():
        found, _ = answered(session_of(rows[~truth], *given), truth[~truth], 2)
        figures[f"{start}: nothing returned when absent"] = not found.matches
    return figures


def measure(source, arguments):
    export = clipsel.embed(source, model=arguments.model)
    vectors = export.batch.vectors
    labels = np.array([item.label for item in export.batch.items])
    origin = Origin(source.name, export.model, vectors.shape[1])
    space = EmbeddingSpace([origin], Settings(), RunLog(), embeds=True)
    if len(labels) < SMALLEST_SET:
        print(f"{source} is too small to draw piles from: it takes {SMALLEST_SET:,} items.")
        return {}
    modality = export.batch.items[0].modality
    background = None if modality == "text" else background_vectors(space)
    random = np.random.default_rng(arguments.seed)
    columns = defaultdict(list)
    classes = [c for c in np.unique(labels) if c not in arguments.skip and sum(labels == c) >= 30]
    for name, examples, rows in piles(labels, classes, arguments.piles, random, arguments.shares):
        word = name.replace("_", " ")
        words = word_vectors([word], modality, space)[0], background
        prompt = Item(
            word, "", "text", text=word if background is None else f"a photo of a {word}."
        )
        [plain] = space.encode([prompt], RunLog())
        given = vectors[rows], labels[rows] == name, vectors[examples], words, plain.vector
        for key, value in trial(*given, random).items():
            columns[key].append(value)
    best = defaultdict(lambda: -np.inf)
    for key, values in columns.items():
        name = key[0] if isinstance(key, tuple) else key
        best[name] = max(best[name], (np.median if "median" in name else np.mean)(values))
    return best


def made_up_pile(folder, count):
    """Write a pile whose every 50th row is wanted, examples, and 60 answers."""
    random = np.random.default_rng(0)
    paths = [folder / name for name in ("p.npy", "e.npy", "a.csv")]
    wanted = 0.2 * random.normal(size=512)
    rows = np.lib.format.open_memmap(paths[0], "w+", np.float16, (count, 512))
    for start in range(0, count, 5000):
        rows[start : start + 5000] = random.standard_normal((5000, 512), np.float32) + 1
    rows[::50] += wanted.astype(np.float16)
    rows.flush()
    np.save(paths[1], random.normal(1, size=(EXAMPLES, 512)) + wanted)
    best = clipsel.find(paths[0], examples=paths[1], top=count // 25).matches[:: count // 1500]
    said = {each.item: int(each.item.rpartition(":")[2]) % 50 == 0 for each in best[:60]}
    lines = [f"{item},{is_wanted},yes\n" for item, is_wanted in said.items()]
    paths[2].write_text("item,label,asked\n" + "".join(lines))
    return paths


def page_seconds(command):
    """Return the median time from the press of Next to the next questions, over three pages."""
    with subprocess.Popen(
        [*command, "--review"], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as server:
        address = server.stderr.readline().split()[1].decode()
        seconds = []

        def call(path, body=None):
            data = None if body is None else json.dumps(body).encode()
            return json.load(
                urlopen(Request(address + path, data, {"Content-Type": "application/json"}))
            )

        state = call("state")
        for _ in range(3):
            start = time.perf_counter()
            rows = [each["row"] for each in state["page"]]
            call("save", [{"row": r, "seen": "", "label": "no" if r % 50 else "yes"} for r in rows])
            state = call("next", rows)
            seconds.append(time.perf_counter() - start)
        call("finish", {})
    return np.median(seconds)


def speed(count):
    with scratch() as folder:
        pile, examples, answers = made_up_pile(Path(folder), count)
        command = [CLIPSEL, "find", pile, "--examples", examples, "--answers", answers]
        script = [sys.executable, find_script.__file__, pile, examples, answers]
        turns = [(run(*command, "--csv"), run(*script)) for _ in range(3 if count < 10**6 else 1)]
        ours, theirs = map(median, zip(*turns, strict=True))
        row = {"rows": f"{count:,}", "command": ours, "the peer's script": theirs}
        start = time.perf_counter()
        clipsel.find(pile, examples=examples, answers=answers)
        row["Python"] = f"{time.perf_counter() - start:.2f} s"
        row["next page"] = f"{page_seconds(command):.2f} s"
        return row | {"the peer's next page": f"{float(theirs.output.split()[0]):.2f} s"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=Path, help="each a labelled data set")
    parser.add_argument("--skip", nargs="*", default=[], help="classes that are never wanted")
    parser.add_argument("--piles", type=int, default=50)
    parser.add_argument("--shares", nargs=2, type=float, default=[0.01, 0.03], help="of the wanted")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--model")
    parser.add_argument("--speed", nargs="*", type=int, default=[], metavar="ROWS")
    arguments = parser.parse_args()
    sets = {source.stem: measure(source, arguments) for source in arguments.sources}
    if any(sets.values()):
        names = sorted({name for figures in sets.values() for name in figures})
        cells = [{s: f"{own[n]:.3f}" for s, own in sets.items() if n in own} for n in names]
        print_table("find", [{"": name} | row for name, row in zip(names, cells, strict=True)])
    if arguments.speed:
        print_table(
            "Stored rows of 512 dimensions, with 60 answers", list(map(speed, arguments.speed))
        )
