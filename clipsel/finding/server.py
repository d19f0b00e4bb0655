"""Serves the review page on this machine, under a secret address."""

import secrets
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from importlib.resources import files
from typing import Annotated, Any, TypeVar

import flask
import msgspec
from werkzeug.serving import WSGIRequestHandler, make_server

from clipsel.decoding.pictures import thumbnail
from clipsel.errors import ClipselError, InputError, UnavailableError, Unreadable, cause
from clipsel.finding.answers import SKIP, Change
from clipsel.finding.review import Document, Review, Subject

Body = TypeVar("Body")

_HOST = "127.0.0.1"
_INVITATION = """Open {address}
From another machine, first run: ssh -L {port}:127.0.0.1:{port} THIS_HOST
Each answer is saved at once. Press Finish there for the result; Ctrl-C here stops without one."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; script-src 'self'; "
    "connect-src 'self'; style-src 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_ASSETS = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_SIDES = {"tile": 400, "wide": 800, "large": 2560}  # the last fills a large screen
_MOST_REQUEST_BYTES = 2**23  # a new name for some 100,000 answers
_LONGEST_NAME = 200  # so that a paste by mistake does not become a class
_PARTING_SECONDS = 5  # to send the last screen; a tab that has gone must not hold the run up


class _Change(msgspec.Struct):
    row: Annotated[int, msgspec.Meta(ge=0)]
    seen: str
    label: Annotated[str, msgspec.Meta(max_length=_LONGEST_NAME)]


class _Parting:
    """The press of Finish, which waits for the run to say what it has written."""

    def __init__(self) -> None:
        self.is_asked = threading.Event()
        self.screen: Future[Document] = Future()
        self.is_sent = threading.Event()


class _Quiet(WSGIRequestHandler):
    def log(self, *_: Any) -> None:
        """Log nothing, as each address holds the token."""


class Page:
    """Holds its port from the start, so that a port in use is refused before the slow work."""

    def __init__(self, port: int | None, tell: bool | Callable[[str], None]) -> None:
        """The address goes to `tell` if that is a function, and else to stderr."""
        self._tell = tell
        try:
            self._socket = socket.create_server((_HOST, port or 0))
        except OSError as error:
            raise UnavailableError(f"cannot use --port {port}: {cause(error)}") from error

    def close(self) -> None:
        self._socket.close()

    @contextmanager
    def finished(self, subject: Subject) -> Iterator[list[str]]:
        """Enter the block at Finish. The last screen shows the sentences added to the list."""
        review = Review(subject)
        parting = _Parting()
        root = f"/{secrets.token_urlsafe(24)}/"
        app = _app(review, subject, parting, root)
        descriptor = self._socket.fileno()
        server = make_server(_HOST, 0, app, threaded=True, request_handler=_Quiet, fd=descriptor)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        sentences: list[str] = []
        problem = "the run was stopped"
        try:
            self._invite(root)
            while not parting.is_asked.wait(0.2):  # on Windows, Ctrl-C cannot end a plain wait
                pass
            with review.saving, review.fitting:
                yield sentences
            problem = ""
        except ClipselError as error:
            problem = str(error)
            raise
        finally:
            parting.screen.set_result({"sentences": sentences, "problem": problem})
            if parting.is_asked.is_set():
                parting.is_sent.wait(_PARTING_SECONDS)
            server.shutdown()
            review.saving.acquire()  # waits for a save that is under way, and lets no other begin

    def _invite(self, root: str) -> None:
        port = self._socket.getsockname()[1]
        address = f"http://{_HOST}:{port}{root}"
        if callable(self._tell):
            self._tell(address)
        else:
            print(_INVITATION.format(address=address, port=port), file=sys.stderr, flush=True)


def _app(review: Review, subject: Subject, parting: _Parting, root: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=[_HOST, "localhost"], MAX_CONTENT_LENGTH=_MOST_REQUEST_BYTES)

    @app.before_request
    def while_open() -> None:
        if parting.is_asked.is_set():
            raise InputError("this review was finished in another tab")

    @app.after_request
    def guarded(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(ClipselError)
    def refused(error: ClipselError) -> tuple[str, int, dict[str, str]]:
        return str(error), 409, {"Content-Type": "text/plain; charset=utf-8"}

    @app.get(root, defaults={"name": "review.html"})
    @app.get(root + "<any('review.css', 'review.js', 'review.store.js', 'review.tiles.js'):name>")
    def asset(name: str) -> flask.Response:
        content = files("clipsel.render").joinpath(f"templates/{name}").read_bytes()
        return flask.Response(content, mimetype=_ASSETS[name.rpartition(".")[2]])

    @app.get(root + "<any(tile, wide, large):size>/<int:row>")
    def picture(size: str, row: int) -> flask.Response:
        item = review.item(row)
        if item is None or item.picture_source is None:
            flask.abort(404)
        try:
            jpeg = thumbnail(item.picture_source, _SIDES[size])
        except Unreadable:
            flask.abort(404)
        return flask.Response(jpeg, mimetype="image/jpeg")

    app.get(root + "state")(review.state)
    app.get(root + "summary")(review.summary)

    @app.get(root + "<any(result, answers):view>")
    def gallery(view: str) -> Document:
        label = flask.request.args.get("label", "")
        start = max(0, flask.request.args.get("start", 0, type=int))
        return review.gallery(of_answers=view == "answers", label=label, start=start)

    @app.post(root + "save")
    def save() -> Document:
        changes = _body(list[_Change])
        for change in changes:
            is_label = subject.takes_names or change.label in ("", SKIP, *subject.names())
            if not is_label or change.row >= len(subject.answers.items):
                raise InputError("this page is out of date: load it again")
        return review.save({each.row: Change(each.seen, each.label.strip()) for each in changes})

    @app.post(root + "next")
    def next_page() -> Document:
        return review.next(_body(list[int]))

    @app.post(root + "accept")
    def accept() -> Document:
        _body(dict)
        return review.accept_replacements()

    @app.post(root + "finish")
    def finish() -> flask.Response:
        _body(dict)
        with review.saving:
            subject.answers.read()  # a file that cannot be read leaves the review open
        parting.is_asked.set()
        response = flask.jsonify(parting.screen.result())
        response.call_on_close(parting.is_sent.set)
        return response

    return app


def _body(kind: type[Body]) -> Body:
    """Read a request, which must be JSON: no other site's form can send that."""
    try:
        return msgspec.convert(flask.request.get_json(), kind)
    except msgspec.ValidationError as error:
        raise InputError(f"the page sent something wrong: {error}") from error
