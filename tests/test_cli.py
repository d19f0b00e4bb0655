"""What shell scripts rely on: exit codes, streams, settings and safe outputs."""

import errno
import io
import os
import pty
import signal
import subprocess
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import clipsel
from clipsel.cli.main import main
from clipsel.cli.streams import emit
from clipsel.settings import Settings, resolve_settings
from tests.helpers import CLIPSEL, ROOT, cloud, installed


def test_version_and_bad_usage(cli):
    assert installed("--version") == (0, f"clipsel {clipsel.__version__}\n", "")
    for arguments, words in ((["score", "--bogus"], "No such option"), (["x"], "No such command")):
        done = cli(*arguments)
        assert (done.code, done.out) == (2, "")
        assert words in done.err
    assert cli("score", "absent", "gone").refused("absent", "No such file")


def test_a_crash_is_never_a_failed_gate():
    script = "import clipsel.api.space as c, clipsel.cli.main as m; c.Cache = None; m.run()"
    done = subprocess.run([sys.executable, "-c", script, "cache", "info"], capture_output=True)
    assert done.returncode == 3
    assert b"internal error" in done.stderr


def test_light_commands_import_no_heavy_library(cli, tiny, folders, mask):
    assert cli("score", *folders, "--model", tiny, "-o", "p.json").code == 0

    def imported(*arguments):
        done = installed(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        assert done.code == (2 if "absent" in arguments else 0), done.err
        return {line.rpartition("|")[2].strip() for line in done.err.splitlines()}

    heavy = {"torch", "open_clip", "onnxruntime", "huggingface_hub", "PIL", "matplotlib", "pyarrow"}
    for arguments in (
        ["--help"],
        ["score", "absent", "red"],
        ["apply", mask, "a.npy", "-o", "s.npy"],
        ["compare", "red", "-m", "p.json"],
    ):
        assert not heavy & imported(*arguments)
    # Pillow reads the pictures' headers, for the shortcuts.
    assert heavy & imported("score", *folders, "--model", tiny) == {"torch", "PIL"}
    new_text = imported(
        "compare", "-t", "new", "-l", "a", "-l", "b", "--model", tiny, "--device", "cpu"
    )
    assert not {"torch", "open_clip", "huggingface_hub"} & new_text


@pytest.mark.parametrize(("options", "code"), [([], 0), (["--expect", "b"], 1)])
def test_a_closed_pipe_is_quiet_and_the_gate_still_counts(mask, options, code):
    np.save("many.npy", cloud(0, 5000))
    run = subprocess.Popen(
        [CLIPSEL, "compare", "many.npy", "-m", mask, *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    run.stdout.close()
    assert run.wait() == code
    assert [line[:12] for line in run.stderr] == [b"gate failed:"] * code


@pytest.mark.parametrize("form", [[], ["--json"], ["--csv"], ["--jsonl"]])
def test_stdout_may_be_a_stream_of_text_alone(cli, mask, form):
    os.rename("a.npy", "é.npy")
    arguments = ["compare", "é.npy", "-m", mask, *form]
    with redirect_stdout(io.StringIO()) as stream:
        assert main(arguments) == 0
    assert "é.npy:0" in stream.getvalue()
    assert stream.getvalue() == cli(*arguments).out


def test_a_full_disk_exits_3(mask):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [CLIPSEL, "compare", "a.npy", "-m", mask], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 3
    assert done.stderr == b"error: cannot write the result: No space left on device\n"


@pytest.mark.parametrize("quiet", [False, True])
def test_progress_shows_on_a_terminal_unless_quiet(mask, quiet):
    ours, theirs = pty.openpty()
    command = [CLIPSEL, "compare", "a.npy", "-m", mask, "--json", *["--quiet"] * quiet]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while block := os.read(ours, 4096):
            shown += block
    assert (b"Reading vectors" in shown, bool(shown)) == (not quiet, not quiet)
    assert done.stdout.startswith(b'{"format"')


def test_plain_output_in_ci_and_in_an_ascii_locale(vectors):
    os.rename("a.npy", "é.npy")
    done = installed(
        "score",
        "é.npy",
        "b.npy",
        env=os.environ | {"GITHUB_ACTIONS": "true", "PYTHONIOENCODING": "ascii"},
    )
    assert done.code == 0
    assert done.out.isascii()
    assert "\x1b" not in done.out
    assert "###" in done.out


def test_a_flag_wins_over_the_config(cli, vectors):
    Path("c.toml").write_text("k = 5\nmin-accuracy = 1\n", encoding="utf-8-sig", newline="\r\n")
    done = cli("score", *vectors, "--config", "c.toml", "--json")
    assert (done.code, done.json["results"][0]["k"]) == (1, 5)
    done = cli("score", *vectors, "--config", "c.toml", "--k", 7, "--min-accuracy", 0, "--json")
    assert (done.code, done.json["results"][0]["k"]) == (0, 7)
    assert (
        cli("score", *vectors, "--config", "c.toml", "--threshold", 0.1, "--min-accuracy", 0).code
        == 0
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("kk = 3", "unknown key 'kk'"),
        ("k = ", "not valid TOML"),
        ("select = 'best'", "auto or top or conditional"),
        ("[score]\nk = 3", "unknown key 'score'"),
        ("k = true", "k = True"),
    ],
)
def test_a_bad_config(cli, vectors, text, words):
    Path("c.toml").write_text(text)
    assert cli("score", *vectors, "--config", "c.toml").refused("c.toml", words)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.name
)
def test_the_example_configs_are_valid(path):
    assert resolve_settings({"config": path}, Settings) != Settings()


def test_an_output_never_replaces_an_input(cli, mask, folders):
    before = {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}
    Path("link.npy").symlink_to("a.npy")
    for arguments in (
        ["score", "a.npy", "b.npy", "-o", "./a.npy"],
        ["score", *folders, "--report", "red/00.png"],
        ["embed", "a.npy", "-o", "link.npy"],
        ["apply", mask, "a.npy", "-o", mask],
        ["compare", "a.npy", "-m", mask, "--report", mask],
        ["drift", "a.npy", "b.npy", "--report", "b.npy"],
    ):
        assert cli(*arguments).refused("also an input")
    assert all(path.read_bytes() == content for path, content in before.items())


def test_the_default_name_never_replaces_another_file(cli, vectors):
    Path("a-vs-b.mask.json").write_text("my notes")
    assert cli("score", *vectors).refused("not a mask")
    assert Path("a-vs-b.mask.json").read_text() == "my notes"


def test_outputs_are_checked_before_the_model_is_sought(cli, folders):
    unknown = "--model", "no/model"
    assert cli("score", *folders, *unknown, "-o", "absent/m.json").refused("does not exist")
    assert cli("score", *folders, *unknown, "-o", "red").refused("is a folder")
    assert cli("score", *folders, *unknown, "-o", "x", "--report", "x").refused("two outputs")
    assert cli("embed", *folders, *unknown, "-o", "v.csv").refused("must end in .npz")


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("sklearn", "sklearn", "import clipsel.sklearn"),
        ("ray", "ray", "import clipsel.encoders.cluster"),
    ],
)
def test_a_missing_extra_names_itself(vectors, module, extra, call):
    script = f"import sys, clipsel; sys.modules['{module}'] = None; {call}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"clipsel[{extra}]" in done.stderr.splitlines()[-1]


def shell(line):
    done = subprocess.run(["bash", "-c", line, CLIPSEL], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def run_after(script, *arguments, **options):
    """The command, in a process that `script` has prepared."""
    program = f"import clipsel.cli.main as main, clipsel.api.space as c\n{script}\nmain.run()"
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.parametrize("target", ["/dev/stdout >>", "/dev/fd/3 3>>", "link >>"])
def test_a_report_to_a_redirected_stream_is_appended(mask, target):
    Path("log.txt").write_text("earlier\n")
    Path("link").symlink_to("/dev/stdout")
    assert shell(f'"$0" compare a.npy -m {mask} --report {target} log.txt')[0] == 0
    text = Path("log.txt").read_text()
    assert text.startswith("earlier\n")
    assert "</html>" in text


def test_an_output_never_replaces_the_file_that_stdout_goes_to(mask):
    Path("log.txt").write_text("earlier\n")
    code, _, err = shell(f'"$0" compare a.npy -m {mask} --report log.txt >> log.txt')
    assert (code, Path("log.txt").read_text()) == (2, "earlier\n")
    assert "where stdout" in err


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams_change_no_outcome(vectors, closed):
    code, _, err = shell(f'"$0" embed a.npy -o v.npy {closed}')
    assert (code, err) == (0, "")
    assert np.allclose(np.load("v.npy"), cloud(0))
    assert shell(f'"$0" embed absent -o v.npy {closed}')[:2] == (2, "")


@pytest.mark.parametrize(
    ("name", "ignored", "code"),
    [("SIGHUP", False, 130), ("SIGTERM", False, 130), ("SIGHUP", True, 0)],
)
def test_a_signal_leaves_no_draft_and_nohup_holds(vectors, name, ignored, code):
    script = f"import os, signal; os.fsync = lambda _: signal.raise_signal(signal.{name})"
    handler = signal.SIG_IGN if ignored else signal.SIG_DFL
    done = run_after(
        script,
        "embed",
        "a.npy",
        "-o",
        "v.npy",
        preexec_fn=lambda: signal.signal(signal.SIGHUP, handler),
    )
    assert (done.returncode, done.stderr) == (code, "")
    assert not list(Path().glob("*.part"))
    assert Path("v.npy").exists() == ignored


def test_a_c_library_that_gives_up_is_no_failed_gate():
    """OpenBLAS calls exit(1) when it gets no memory."""
    script = "import ctypes; c.Cache = lambda: ctypes.CDLL(None).exit(1)"
    assert run_after(script, "cache", "info").returncode == 3


def test_idle_threads_sleep(vectors):
    environment = {k: v for k, v in os.environ.items() if "OMP_" not in k}
    done = installed("score", *vectors, env=environment | {"OMP_DISPLAY_ENV": "verbose"})
    assert "GOMP_SPINCOUNT = '0'" in done.err


def test_on_windows_patterns_are_expanded_but_words_are_not(cli, monkeypatch):
    def refuse(*queries, texts, include, **_):
        raise clipsel.InputError(" ".join([*queries, *texts, *include]))

    for name in ("b.jpg", "a.jpg", "x[1].png", "x1.png"):
        Path(name).touch()
    monkeypatch.setattr(clipsel, "compare", refuse)
    typed = ["compare", "*.jpg", "x[1].png", "*.gif", "--text", "*", "--include", "?.jpg"]
    assert cli(*typed).refused("*.jpg x[1].png *.gif * ?.jpg")
    monkeypatch.setattr("clipsel.cli.options.sys", SimpleNamespace(platform="win32"))
    assert cli(*typed).refused("a.jpg b.jpg x[1].png *.gif * ?.jpg")


def test_on_windows_a_closed_pipe_is_quiet(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    stream = SimpleNamespace(buffer=SimpleNamespace(write=refuse), fileno=refuse)
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", stream)
        with pytest.raises(clipsel.UnavailableError, match="Invalid argument"):
            emit(b"result")
        patch.setattr("sys.platform", "win32")
        emit(b"result")


def test_an_unwritable_folder_is_not_left_to_tempfile(cli, vectors, monkeypatch):
    """On Windows, tempfile would try other names for hours."""
    tries, real = [], os.open

    def refuse(path, flags, *rest, **options):
        if not flags & (os.O_WRONLY | os.O_RDWR):
            return real(path, flags, *rest, **options)
        tries.append(Path(path).suffix)
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("os.open", refuse)
    assert cli("embed", "a.npy", "-o", "v.npz").refused("cannot write v.npz: Permission", code=3)
    assert tries == [".part"]


@pytest.mark.parametrize(
    "command",
    ["score", "compare", "find", "sort", "evaluate", "explain", "embed", "apply", "drift"],
)
def test_help_has_the_common_options_first_and_an_example(cli, command):
    text = cli(command, "--help").out
    assert text.index("--json") < text.index("How sources are read:") < text.index("--id-column")
    assert text.splitlines()[-1].startswith(f"  clipsel {command} ")
