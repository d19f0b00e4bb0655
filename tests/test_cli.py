"""What shell scripts rely on: exit codes, streams, settings and safe outputs."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import clipsel
from clipsel.settings import Settings, resolve_settings
from tests.helpers import CLIPSEL, ROOT, cloud, installed


def test_version_and_bad_usage(cli):
    assert installed("--version") == (0, f"clipsel {clipsel.__version__}\n", "")
    assert cli("score", "--bogus").code == cli("bogus").code == 2
    assert cli("score", "absent", "gone").refused("absent", "No such file")


def test_a_crash_is_never_a_failed_gate():
    script = "import clipsel.api.caching as c, clipsel.cli.main as m; c.Cache = None; m.run()"
    done = subprocess.run([sys.executable, "-c", script, "cache", "info"], capture_output=True)
    assert done.returncode == 3 and b"internal error" in done.stderr


def test_light_commands_import_no_heavy_library(cli, tiny, folders, mask):
    assert cli("score", *folders, "--model", tiny, "-o", "p.json").code == 0

    def imported(*arguments):
        done = installed(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        assert done.code == (2 if "absent" in arguments else 0), done.err
        return {line.rpartition("|")[2].strip() for line in done.err.splitlines()}

    heavy = {"torch", "open_clip", "onnxruntime", "huggingface_hub", "PIL", "matplotlib"}
    for arguments in (
        ["--help"],
        ["score", "absent", "red"],
        ["apply", mask, "a.npy", "-o", "s.npy"],
        ["compare", "red", "-m", "p.json"],
    ):
        assert not heavy & imported(*arguments)
    assert heavy & imported("score", *folders, "--model", tiny) == {"torch"}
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
    assert len(run.stderr.readlines()) == code


def test_a_full_disk_exits_3(mask):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [CLIPSEL, "compare", "a.npy", "-m", mask], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 3 and done.stderr.count(b"\n") == 1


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
    assert done.code == 0 and done.out.isascii() and "\x1b" not in done.out and "###" in done.out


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
    assert resolve_settings({"config": path}, Settings.__struct_fields__) != Settings()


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
    assert cli("embed", *folders, *unknown, "-o", "v.csv").refused(".npz")


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("pyarrow", "parquet", "clipsel.embed('a.npy', output='v.parquet')"),
        ("sklearn", "sklearn", "import clipsel.sklearn"),
        ("ray", "ray", "import clipsel.encoders.cluster"),
    ],
)
def test_a_missing_extra_names_itself(vectors, module, extra, call):
    script = f"import sys, clipsel; sys.modules['{module}'] = None; {call}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"clipsel[{extra}]" in done.stderr.splitlines()[-1]
