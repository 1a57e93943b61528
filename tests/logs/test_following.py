import gzip
import json
import os
import shutil
from itertools import count

import pytest

from everlearn import EverlearnError
from everlearn.core.reading import Input
from everlearn.logs.following import FollowedFile


class Log:
    """A log with numbered lines, and a reader of it that can be restarted."""

    def __init__(self, folder):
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
        while batch := self.reader.read():
            self.seen += batch.lines

    def restart(self):
        if self.reader:
            self.reader.stop()
        self.positions = json.loads(json.dumps(self.positions))
        self.reader = FollowedFile(Input(str(self.path)), self.positions, follow=True)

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


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path)
    yield log
    log.reader.stop()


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
    for piece in (b"\xef\xbb\xbfwhole\r\nha", b"lf\r", b"\n"):
        with log.path.open("ab") as file:
            file.write(piece)
        log.read()
        log.restart()
    assert log.seen == [b"whole", b"half"]


def test_utf16_is_named(log):
    log.path.write_text("line\n", encoding="utf-16")
    with pytest.raises(EverlearnError, match="UTF-16"):
        log.read()
