import gzip
import json
import os
import shutil
from itertools import count

import pytest

from everlearn import EverlearnError
from everlearn.logs.following import files, logs
from everlearn.logs.following.files import Position


class Log:
    """A log with numbered lines, and a reader of it that can be restarted."""

    def __init__(self, folder, by_folder):
        self.by_folder = by_folder
        self.path, self.positions, self.seen = folder / "app.log", {}, []
        self.written, self.clock, self.reader = [], count(1_000_000), None
        self.path.touch()
        self.restart()

    def write(self, lines=3, path=None):
        new = [b"line %d" % (len(self.written) + n) for n in range(lines)]
        self.written += new
        with (path := path or self.path).open("ab") as file:
            file.write(b"\r\n".join([*new, b""]))
        os.utime(path, (moment := next(self.clock), moment))

    def read(self):
        idle = 0
        while idle < 3:
            blocks = [block for _, block in self.reader.round() if block]
            self.seen += [line for block in blocks for line in block.text.splitlines()]
            idle = 0 if blocks else idle + 1

    def restart(self):
        if self.reader:
            self.reader.close()
        stored = json.loads(json.dumps(self.positions, default=vars))
        self.positions = {path: Position(**each) for path, each in stored.items()}
        place = self.path.parent if self.by_folder else self.path
        self.reader = logs.Logs([str(place)], self.positions, True, is_cut_short=b"half".startswith)

    def old(self, suffix):
        return self.path.with_name(f"app.log.{suffix}")

    def rename(self, number):
        self.path.rename(self.old(number))

    def copy_and_truncate(self, number):
        shutil.copy2(self.path, self.old(number))
        self.path.write_bytes(b"")

    def compress(self, number):
        self.old(f"{number}.gz").write_bytes(gzip.compress(self.path.read_bytes()))
        shutil.copystat(self.path, self.old(f"{number}.gz"))
        self.path.unlink()


@pytest.fixture(params=[False, True], ids=["by name", "by folder"])
def log(tmp_path, request, monkeypatch):
    monkeypatch.setattr(logs, "_SEARCH_SECONDS", 0)
    monkeypatch.setattr(logs, "_SHARE_FOR_SEARCHING", 1e9)
    monkeypatch.setattr(files, "_UNFINISHED_SECONDS", 0)
    log = Log(tmp_path, request.param)
    yield log
    log.reader.close()


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
@pytest.mark.parametrize("rotate", [Log.rename, Log.copy_and_truncate, Log.compress])
def test_rotation_skips_nothing_and_repeats_nothing(log, rotate, stopped, times):
    log.write()
    log.read()
    for number in range(times):
        log.write()
        rotate(log, 9 - number)
    log.write(lines=20)
    if stopped:
        log.restart()
    log.read()
    log.restart()
    log.write()
    log.read()
    assert log.seen == log.written


def test_a_writer_may_go_on_with_the_old_file_for_a_while(log):
    log.write()
    log.read()
    log.rename(1)
    log.read()
    log.path.touch()
    log.read()
    log.write(path=log.old(1))
    log.write()
    log.read()
    assert log.seen == log.written


@pytest.mark.parametrize("lines", [1, 3, 20])
def test_truncation_is_noticed_even_if_the_file_grows_back(log, lines):
    log.write()
    log.read()
    log.path.write_bytes(b"")
    log.write(lines)
    log.read()
    assert log.seen == log.written


def test_half_a_line_waits_for_its_end(log):
    for piece in (b"\xef\xbb\xbfwhole\r\nha", b"lf", b"\r\n"):
        with log.path.open("ab") as file:
            file.write(piece)
        log.read()
        log.restart()
    assert log.seen == [b"whole", b"half"]


def test_a_last_line_with_no_end_is_given_once(log):
    for piece in (b"whole\npanic", b"", b"\nnext\n"):
        with log.path.open("ab") as file:
            file.write(piece)
        log.read()
        assert b"panic" in log.seen
        log.restart()
    assert (log.seen, log.positions[str(log.path)].lines) == ([b"whole", b"panic", b"next"], 3)


@pytest.mark.parametrize("stopped", [False, True])
def test_the_zero_bytes_of_copy_and_truncate_are_passed_over(log, stopped):
    log.write()
    log.read()
    log.path.write_bytes(bytes(1_400_000))
    log.write()
    if stopped:
        log.restart()
    log.read()
    assert log.seen == log.written


@pytest.mark.parametrize("log", [True], indirect=True)
@pytest.mark.parametrize("name", ["app.log-1", "app.log.1", "new/other.log"])
def test_a_file_that_appears_is_read_whatever_its_name(log, name):
    log.write()
    log.read()
    (log.path.parent / "new").mkdir()
    for _ in range(2):
        log.write(path=log.path.parent / name)
        log.read()
    assert log.seen == log.written


@pytest.mark.parametrize("log", [True], indirect=True)
@pytest.mark.parametrize("stopped", [False, True])
def test_a_renamed_file_is_not_read_again(log, stopped):
    log.write()
    log.read()
    log.write(path=log.path.rename(log.path.with_name("elsewhere")))
    if stopped:
        log.restart()
    log.read()
    assert log.seen == log.written


@pytest.mark.parametrize("log", [True], indirect=True)
def test_more_files_than_may_be_open(log, monkeypatch):
    monkeypatch.setattr(logs, "_MOST_OPEN", 3)
    for _ in range(2):
        for number in range(20):
            log.write(path=log.path.with_name(f"worker-{number}"))
        log.read()
    assert sorted(log.seen) == sorted(log.written)
    assert sum(file.is_open for file in log.reader.files.values()) <= 3


@pytest.mark.parametrize("log", [False], indirect=True)
def test_utf16_is_named(log):
    log.path.write_text("line\n", encoding="utf-16")
    with pytest.raises(EverlearnError, match="UTF-16"):
        log.read()
