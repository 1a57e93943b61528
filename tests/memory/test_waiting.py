import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from everlearn import EverlearnError, Memory
from everlearn.memory import database


def test_a_lock_that_is_never_released_is_named(memory, folder, monkeypatch):
    monkeypatch.setattr(database, "_PATIENCE", 0.05)
    with closing(sqlite3.connect(folder / "assistant.sqlite3")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(EverlearnError, match="another program has kept"):
            memory.remember("I like tea.")
    assert memory.remember("I like tea.").count == 1


def test_reads_go_on_during_a_rewrite(memory, monkeypatch, on_disk):
    secret, kept = memory.remember("My PIN is 4417.", "ana"), memory.remember("Tea.", "ben")
    connect, read = sqlite3.connect, []

    def watched(*given, **named):
        def before(statement):
            if statement == "VACUUM":
                read.append(pool.submit(memory.episodes, "ben").result(30))

        (connection := connect(*given, **named)).set_trace_callback(before)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    with ThreadPoolExecutor(1) as pool:
        memory.forget(secret.id, "ana")
    assert read == [[kept]]
    assert not on_disk("PIN is 4417")


def test_erasures_share_a_rewrite_and_changes_do_not_wait_for_it(memory, monkeypatch, on_disk):
    users, stored = ["ana", "ben", "cy"], memory.keeper.database
    ids = [memory.remember(f"The word of {user} is quince.", user).id for user in users]
    resting, rested, sleep = threading.Event(), threading.Event(), time.sleep

    def rest(_):
        resting.set()
        rested.wait(30)

    monkeypatch.setattr(time, "sleep", rest)
    with ThreadPoolExecutor(3) as pool:
        erasing = [pool.submit(memory.forget, *each) for each in zip(ids, users, strict=True)]
        assert resting.wait(30)
        while any(map(memory.count, users)):
            sleep(0.01)
        memory.remember("I like tea.", "di")
        assert not any(each.done() for each in erasing)
        rested.set()
    assert all(each.result() for each in erasing)
    assert stored._rewrites == 1
    assert not on_disk("quince")


def test_erasing_works_after_a_change_of_directory(tmp_path, monkeypatch, on_disk):
    monkeypatch.chdir(tmp_path)
    with Memory("memory") as memory:
        id = memory.remember("The word is quince.").id
        monkeypatch.chdir(tmp_path.parent)
        memory.forget(id)
        assert not on_disk("quince")


def test_erasing_works_while_the_program_exits(memory, monkeypatch, on_disk):
    id = memory.remember("The word is quince.").id
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    memory.forget(id)
    assert not on_disk("quince")
