"""Takes a person's answers: through the answers file, and in a page on this machine."""

import secrets
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any

from clipsel.decoding.pictures import thumbnail
from clipsel.errors import ClipselError, Unreadable
from clipsel.explaining.vocabulary import text_of
from clipsel.files import plain
from clipsel.finding.pile import Floats, Pile
from clipsel.finding.search import PAGE, Search, search
from clipsel.items import Indices, Item
from clipsel.log import RunLog
from clipsel.pile_results import Found, Match
from clipsel.render.piles import found_summary
from clipsel.sources.label_files import LabelFile

_SPELLINGS = {
    "yes": ("yes", "y", "true", "1", "1.0"),
    "no": ("no", "n", "false", "0", "0.0"),
    "skip": ("skip", "?"),
    "": ("",),
}
_LABELS = {word: label for label, words in _SPELLINGS.items() for word in words}
_INVITATION = """Open {address}
From another machine, first run: ssh -L {port}:127.0.0.1:{port} THIS_HOST
Each answer is saved at once. Press Finish there, or Ctrl-C here, for the result."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; script-src 'self'; "
    "connect-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


class Session:
    """A pile with its labels {row: yes, no, skip or blank}, which are always those on disk."""

    def __init__(
        self, items: Sequence[Item], pile: Pile, words: Floats | float, file: LabelFile | None
    ) -> None:
        self.items, self.pile, self._words, self._file = items, pile, words, file
        self.labels = self._read(file) if file else {}
        self._fitted: tuple[dict[int, bool], Search] | None = None
        self._fitting = threading.Lock()

    def answers(self) -> dict[int, bool]:
        return {row: each == "yes" for row, each in self.labels.items() if each in ("yes", "no")}

    def search(self) -> Search:
        with self._fitting:
            answers = self.answers()
            if self._fitted is None or self._fitted[0] != answers:
                self._fitted = answers, search(self.pile, self._words, answers)
            return self._fitted[1]

    def questions(self, count: int) -> list[int]:
        return self.search().questions(count, self.labels.keys() - self.answers().keys())

    def save(self, labels: Mapping[int, str], *, overwrite: bool) -> None:
        if self._file and labels:
            items, vectors = [self.items[row] for row in labels], self.pile.take(list(labels))
            self._file.add(items, list(labels.values()), vectors, overwrite=overwrite)
            self.labels = self.labels | dict(labels)  # a new one, as other threads read the old

    def found(self, top: int | None, precision: float | None, log: RunLog) -> tuple[Found, Indices]:
        """Return the result so far, and the rows of its matches."""
        search = self.search()
        stage, rows = search.stage, search.best_first[: top or PAGE]
        claims = stage != "ranked"
        if claims and top is None:
            rows = rows[:0] if stage == "absent" else search.above_cut(precision)
        scores, chances = search.scores[rows].round(3), search.probabilities[rows].round(4)
        columns = (each.tolist() for each in (rows, scores, chances, search.checked[rows]))
        matches = [
            Match(self.items[row].name, score, p if claims else None, checked, self.text(row))
            for row, score, p, checked in zip(*columns, strict=True)
        ]
        count = search.count() if claims else None
        right = search.precision(rows) if claims and matches else None
        sizes = len(self.items), len(self.answers())
        return Found(stage, *sizes, count, right, matches, log.skipped, log.truncated), rows

    def text(self, row: int) -> str | None:
        return (text_of(self.items[row]) or None) if self.items[row].modality == "text" else None

    def _read(self, file: LabelFile) -> dict[int, str]:
        names = file.names
        rows = [row for row, item in enumerate(self.items) if item.name in names]
        matched = file.match([self.items[row] for row in rows], self.pile.take(rows))
        labels, first_answers = {}, dict[int, str]()
        for place, line in matched.items():
            if (label := _LABELS.get(line.label.casefold())) is None:
                raise file.error(line, f"'{line.label}' is no answer. Write yes, no or skip")
            original = self.pile.original[rows[place]]
            if label in ("yes", "no") and first_answers.setdefault(original, label) != label:
                raise file.error(line, "a copy of this item has the other answer. Change one")
            labels[rows[place]] = label
        return labels


def serve(session: Session, wanted: str, result: Callable[[], Found], tell: object) -> None:
    """Show the page until Finish or Ctrl-C. Its address goes to `tell` if that is a function."""
    import flask
    from werkzeug.serving import WSGIRequestHandler, make_server

    app, root = flask.Flask(__name__, static_folder=None), f"/{secrets.token_urlsafe(24)}/"
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=2**16)

    def next_page() -> list[int]:
        waiting = [row for row, label in session.labels.items() if not label]
        return waiting[:PAGE] or session.questions(PAGE)

    page, changing = next_page(), threading.Lock()
    history: list[tuple[list[int], dict[int, str]]] = []  # a page, and its labels before a change

    @app.get(root + "state")
    def state() -> dict[str, Any]:
        questions = [
            {"row": row, "name": plain(item.name), "label": session.labels.get(row, "")}
            | {"text": session.text(row), "picture": item.picture_source is not None}
            for row, item in ((row, session.items[row]) for row in page)
        ]
        return {"wanted": wanted, "questions": questions, "undoable": bool(history)}

    @app.after_request
    def guarded(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(ClipselError)
    def refused(error: ClipselError) -> tuple[str, int, dict[str, str]]:
        return str(error), 409, {"Content-Type": "text/plain; charset=utf-8"}

    @app.get(root, defaults={"kind": "html"})
    @app.get(root + "review.js", defaults={"kind": "js"})
    def asset(kind: str) -> flask.Response:
        text = files("clipsel.render").joinpath(f"templates/review.{kind}").read_bytes()
        return flask.Response(text, mimetype="text/html" if kind == "html" else "text/javascript")

    @app.get(root + "item/<int:row>")
    def picture(row: int) -> flask.Response:
        source = session.items[row].picture_source if row < len(session.items) else None
        try:
            side = 1600 if "large" in flask.request.args else 400
            jpeg = flask.abort(404) if source is None else thumbnail(source, side)
        except Unreadable:
            flask.abort(404)
        return flask.Response(jpeg, mimetype="image/jpeg")

    @app.post(root + "<any(answer, next, undo):action>")
    def change(action: str) -> dict[str, Any]:
        nonlocal page
        given, shown = flask.request.get_json(), {str(row): row for row in page}
        with changing:
            if not isinstance(given, dict) or not all(
                row in shown and label in list(_SPELLINGS) for row, label in given.items()
            ):
                raise ClipselError("this page is out of date: load it again")
            if action != "undo":
                labels = {shown[row]: label for row, label in given.items()}
                before = {row: session.labels.get(row, "") for row in labels}
                session.save(labels, overwrite=True)
                history.append((page, before))
                page = next_page() if action == "next" else page
            elif history:
                session.save(history[-1][1], overwrite=True)
                page = history.pop()[0]
            return state()

    @app.route(root + "result", methods=["GET", "POST"])
    def sentences() -> flask.Response:
        response = flask.jsonify(found_summary(result()))
        if flask.request.method == "POST":  # the press of Finish
            response.call_on_close(server.shutdown)
        return response

    class Quiet(WSGIRequestHandler):
        def log(self, *_: Any) -> None:
            """Log nothing, as each address holds the token."""

    server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=Quiet)
    address = f"http://127.0.0.1:{server.port}{root}"
    if callable(tell):
        tell(address)
    else:
        print(_INVITATION.format(address=address, port=server.port), file=sys.stderr, flush=True)
    server.serve_forever(poll_interval=0.05)
    changing.acquire()  # waits for a save that is under way, and lets no other begin
