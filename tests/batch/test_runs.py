"""Inputs, outputs, reruns, shards and pipes, through a real process."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests import helpers
from tests.helpers import records

SHOUT = [sys.executable, str(Path(__file__).with_name("shout.py"))]


def run(*arguments, **options):
    return helpers.run(*arguments, command=SHOUT, **options)


def start(*arguments, **environment):
    """Ctrl-C is turned back on, since a test run in the background inherits it ignored."""
    return subprocess.Popen(
        [*SHOUT, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def tree(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.parent.name != ".tfkit")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_text_has_its_path_in_front_as_in_grep():
    write({"d/a.in": "one\ntwo", "d/b.IN": "three"})
    assert run("d/a.in").out == "ONE\nTWO\n"
    assert run("d/a.in", "-H").out == "d/a.in\tONE\nd/a.in\tTWO\n"
    assert run("d").out == "d/a.in\tONE\nd/a.in\tTWO\nd/b.IN\tTHREE\n"
    assert run("d", "--no-filename").out == "ONE\nTWO\nTHREE\n"
    assert run("--files-from", "-", stdin=b"d/b.IN\n").out == "d/b.IN\tTHREE\n"


def test_standard_input_is_one_file():
    assert run("-", stdin=b"hi").out == "HI\n"
    assert run("-", "-f", "bin", stdin=b"hi").out == "HI"
    assert run("-", "--out", "o", stdin=b"hi").out == "o/stdin.txt\n"
    assert "--overwrite" in run("-", "--out", "o", stdin=b"another", status=1).err
    assert tree("o") == {"stdin.txt": "HI"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no input"),
        (["empty"], ".in .md"),
        (["d", "-f", "bin"], "--out"),
        (["d/a.in", "-f", "bin", "-f", "txt"], "--out"),
        (["d/a.in", "-f", "bin", "--json"], "--out"),
        (["d", "-f", "doc"], "txt, bin"),
        (["d", "--shard", "3/2"], "K/N"),
        (["d", "--out", "d/a.in"], "folder"),
        (["d", "--device", "tpu"], "cuda"),
        (["--files-from", "absent"], "absent"),
    ],
)
def test_usage_errors(arguments, message):
    write({"d/a.in": "a", "d/b.in": "b", "empty/x.other": ""})
    done = run(*arguments, status=2)
    assert message in done.err
    assert not done.out
    assert "LOADED" not in done.err


def test_a_bad_file_gets_one_line_and_the_rest_are_done():
    write({"a.in": "a", "b.in": "bad", "c.in": "c"})
    done = run("a.in", "b.in", "gone.in", "c.in", "--out", "o", "--json", "--quiet", status=1)
    assert records(done) == [
        {"input": "a.in", "outputs": ["o/a.txt"], "text": "A"},
        {"input": "b.in", "error": "it is bad"},
        {"input": "gone.in", "error": "No such file or directory"},
        {"input": "c.in", "outputs": ["o/c.txt"], "text": "C"},
    ]
    assert done.err.splitlines()[1:] == ["tfkit: b.in: it is bad", "tfkit: gone.in: No such file or directory"]
    assert tree("o") == {"a.txt": "A", "c.txt": "C"}


def test_a_search_passes_over_hidden_files_loops_and_pipes():
    write({"d/a.in": "a", "d/.DS_Store": "", "d/._a.in": "bad", "d/.git/x.in": "bad", "d/sub/b.in": "b", "e/c.in": "c"})
    for link, target in {"d/sub/up": "..", "d/self.in": "self.in", "d/again": "sub", "d/e": "../e"}.items():
        os.symlink(target, link)
    os.mkfifo("d/pipe.in")
    assert run("d", "--out", "o").out == "o/a.txt\no/sub/b.txt\no/e/c.txt\n"


def test_inputs_that_share_a_stem_each_get_an_output():
    write({name: name for name in ["d/x.in", "d/x.md", "d/scan.1.in", "d/scan.2.in", "a/1.in", "b/1.in"]})
    run("d", "a/1.in", "b/1.in", "--out", "o")
    assert tree("o") == {
        "x.in.txt": "D/X.IN",
        "x.md.txt": "D/X.MD",
        "scan.1.txt": "D/SCAN.1.IN",
        "scan.2.txt": "D/SCAN.2.IN",
        "a/1.txt": "A/1.IN",
        "b/1.txt": "B/1.IN",
    }


@pytest.mark.parametrize("out", ["d", "d/results"])
def test_an_output_folder_among_the_inputs(out):
    write({"d/x.txt": "x", "d/y.in": "y"})
    first = run("d", "--out", out, "--overwrite")
    assert Path("d/x.txt").read_text() == "x"
    assert sorted(Path(path).read_text() for path in first.out.splitlines()) == ["X", "Y"]
    again = run("d", "--out", out)
    assert again.out == first.out
    assert "LOADED" not in again.err


def test_odd_names_are_exact_in_json_and_with_nul():
    names = ["a b.in", "[x].in", "line\nbreak.in", "写真.in", os.fsdecode(b"caf\xe9.in"), "\x1b[31m.in", "-dash.in"]
    write(dict.fromkeys(names, "t"))
    listing = b"\0".join(map(os.fsencode, names))
    assert [r["input"] for r in records(run("--files-from", "-", "-0", "--json", stdin=listing))] == names
    assert run("--files-from", "-", "-0", "-o", "o", stdin=listing).out.split("\0")[:-1] == [
        f"o/{n[:-3]}.txt" for n in names
    ]
    assert run("line\nbreak.in", "\x1b[31m.in").out == "line\\nbreak.in\tT\n\\x1b[31m.in\tT\n"


def test_a_list_as_windows_saves_it():
    write({"a.in": "a", "é.in": "e"})
    assert run("--files-from", "-", stdin="\ufeffa.in \r\n\r\né.in\r\n".encode()).out == "a.in\tA\né.in\tE\n"
    assert "UTF-16" in run("--files-from", "-", stdin="a.in\r\n".encode("utf-16"), status=2).err


def test_a_rerun_skips_what_is_current_and_redoes_what_is_stale():
    write({"d/a.in": "a", "d/b.in": "b"})
    first = run("d", "-o", "o", "--json")
    again = run("d", "-o", "o", "--json")
    assert (again.out, "LOADED" in again.err) == (first.out, False)
    write({"d/b.in": "B2"})
    assert run("d", "-o", "o", "--dry-run").out == "o/b.txt\n"
    assert "1 done, 1 up to date" in run("d", "-o", "o").err
    os.remove("o/a.txt")
    assert "1 done, 1 up to date" in run("d", "-o", "o").err
    assert "2 done" in run("d", "-o", "o", "--mark", "!").err
    assert tree("o") == {"a.txt": "A!", "b.txt": "B2!"}


def test_a_dry_run_changes_nothing():
    write({"a.in": "a"})
    assert run("a.in", "-o", "o", "--dry-run").out == "o/a.txt\n"
    assert os.listdir() == ["a.in"]


def test_what_is_not_ours_is_left_alone():
    write({"a/1.in": "first", "b/1.in": "second", "a/2.in": "two", "a/3.in": "three", "o/3.txt": "mine"})
    run("a/1.in", "a/2.in", "-o", "o")
    write({"o/2.txt": "OWT"})
    failures = run("b/1.in", "a/2.in", "a/3.in", "-o", "o", "-q", status=1).err.splitlines()
    for line, why in zip(failures, ["came from", "edited", "not written by tfkit"], strict=True):
        assert why in line
        assert "--overwrite" in line
    assert tree("o") == {"1.txt": "FIRST", "2.txt": "OWT", "3.txt": "mine"}
    run("b/1.in", "a/2.in", "a/3.in", "-o", "o", "--overwrite")
    assert tree("o") == {"1.txt": "SECOND", "2.txt": "TWO", "3.txt": "THREE"}


def test_a_name_once_given_stays():
    write({"d/x.md": "old"})
    run("d", "-o", "o")
    write({"d/x.in": "new"})
    run("d", "-o", "o")
    os.remove("d/x.md")
    assert run("d", "-o", "o").out == "o/x.in.txt\n"
    assert tree("o") == {"x.txt": "OLD", "x.in.txt": "NEW"}


def test_inputs_and_outputs_can_move_together():
    write({"p/d/a.in": "a"})
    run("p/d", "-o", "p/o")
    shutil.move("p", "q")
    assert "1 up to date" in run("q/d", "-o", "q/o").err


def test_shards_at_once_lose_nothing():
    write({f"d/{n // 2}.{('in', 'md')[n % 2]}": str(n) for n in range(90)})
    shards = [start("d", "-o", "d/o", "--shard", f"{k}/3", SHOUT_DELAY="0.003") for k in (1, 2, 3)]
    printed = [line for shard in shards for line in shard.communicate()[0].splitlines()]
    assert len(set(printed)) == len(printed) == 90
    assert sorted(map(int, tree("d/o").values())) == list(range(90))
    assert "90 up to date" in run("d", "-o", "d/o").err


def test_kills_leave_nothing_partial_and_a_rerun_finishes():
    write({f"d/{n}.in": f"{n:03} " for n in range(150)})
    environment, rng = {"SHOUT_COPIES": "20000"}, random.Random(0)
    for round_ in range(20):
        mark = "ab"[round_ % 2]  # so that outputs are being replaced as well as made
        with start("d", "-o", "o", "--mark", mark, **environment) as process:
            process.stderr.readline()
            time.sleep(rng.uniform(0, 0.06))
            process.kill()
        assert all(len(text) == 100_000 for name, text in tree("o").items() if not name.startswith("."))
    for out in ("o", "undisturbed"):
        run("d", "-o", out, "--mark", "a", env=os.environ | environment)
    assert tree("o") == tree("undisturbed")
    assert sorted(os.listdir("o/.tfkit")) == sorted(os.listdir("undisturbed/.tfkit"))


def test_a_write_that_fails_leaves_the_old_output():
    write({"a.in": "a"})
    run("a.in", "-o", "o")
    small = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))}
    done = run("a.in", "-o", "o", "--mark", "!", env=os.environ | {"SHOUT_COPIES": "9000"}, status=1, **small)
    assert "cannot write o/a.txt" in done.err
    assert tree("o") == {"a.txt": "A"}


@pytest.mark.parametrize("status", [130, 141])
def test_ctrl_c_and_a_closed_pipe_end_the_run_silently(status):
    write({f"d/{n}.in": "x" for n in range(500)})
    with start("d", "-o", "o", SHOUT_DELAY="0.02") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT) if status == 130 else process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (status, b"LOADED\n")
    assert len(tree("o")) < 400


def test_records_of_format_1_are_read():
    write({"a.in": "a"})
    run("a.in", "-o", "o")
    (entry,) = Path("o/.tfkit").iterdir()
    fields = '"format": 1, "output": "a.txt", "suffix": ".txt", "source": "/moved/a.in", "relative_source": "../a.in"'
    content = '[1, 0, "559aead08264d5795d3909718cdd05abd49572e84fe55590eef31a88a08fdffd"]'
    entry.write_text(f'{{{fields}, "stamp": "", "settings": "", "content": {content}, "replaced": null}}\n{{}}\n')
    assert "1 done" in run("a.in", "-o", "o").err
    entry.write_text('{"format": 2}\n')
    assert "newer tfkit" in run("a.in", "-o", "o", status=1).err
