import multiprocessing
import os
import subprocess
import time

import pytest

from controlplane.errors import ControlError
from controlplane.store import locks


@pytest.fixture
def lock(tmp_path):
    return tmp_path / ".control-a1.lock"


@pytest.fixture
def sleeper():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        assert process.poll() is None, "a lock's owner was signalled"
        process.kill()


def plant(lock, pid, *, age=0, suffix="AbCdEf"):
    """A lock as firstmate's scripts make it."""
    owner = lock.with_name(f"{lock.name}.owner.{suffix}")
    owner.mkdir()
    (owner / "pid").write_bytes(pid if isinstance(pid, bytes) else b"%d\n" % pid)
    lock.symlink_to(owner)
    os.utime(lock, (time.time() - age,) * 2, follow_symlinks=False)


def take_and_leave(lock):
    with locks.held(lock, "busy"):
        assert (lock / "pid").read_text() == f"{os.getpid()}\n"
    assert not list(lock.parent.iterdir())


def test_a_live_script_holds_its_lock(lock, sleeper):
    plant(lock, sleeper.pid)
    with pytest.raises(ControlError) as refusal, locks.held(lock, "busy", wait=0.1):
        pass
    assert f"pid {sleeper.pid} (sleep 600)" in refusal.value.details[0]
    assert not locks.is_stale(lock)
    assert (lock / "pid").read_text() == f"{sleeper.pid}\n"


@pytest.mark.parametrize("pid", [0, 1, 2**22 + 1, 10**40, b"-1\n", b"", b"\xff\xfe", b"9" * 9999])
def test_an_absurd_owner_is_recovered(lock, pid):
    plant(lock, pid, age=10)
    assert locks.is_stale(lock)
    take_and_leave(lock)


def test_a_pid_that_passed_to_a_younger_process_is_recovered(lock, sleeper):
    plant(lock, sleeper.pid, age=3600)
    take_and_leave(lock)


def test_our_own_dead_lock_is_recovered_whoever_has_its_pid(lock, sleeper):
    plant(lock, sleeper.pid, suffix="kernel")
    take_and_leave(lock)


def test_a_lock_that_is_just_being_made_is_respected(lock):
    plant(lock, b"")
    with pytest.raises(ControlError), locks.held(lock, "busy"):
        pass


def test_the_older_form_and_a_dead_thief_are_recovered(lock):
    lock.mkdir()
    (lock / "pid").write_text("4194305\n")
    plant(lock.with_name(f"{lock.name}.steal"), 4194305)
    take_and_leave(lock)


def test_a_stale_folder_with_other_files_does_not_block_for_ever(lock):
    lock.mkdir()
    (lock / "pid").write_text("4194305\n")
    (lock / "notes").write_text("kept")
    with locks.held(lock, "busy"):
        assert [path.read_text() for path in lock.parent.rglob("notes")] == ["kept"]


def test_a_planted_link_is_not_followed(lock, tmp_path_factory):
    victim = tmp_path_factory.mktemp("victim")
    (victim / "pid").write_text("4194305\n")
    lock.symlink_to(victim)
    take_and_leave(lock)
    assert (victim / "pid").exists()


def add_many(lock, counter):
    for _ in range(50):
        with locks.held(lock, "busy", wait=120):
            counter.write_text(str(int(counter.read_text()) + 1))


def test_holders_exclude_each_other(lock):
    counter = lock.with_name("counter")
    counter.write_text("0")
    workers = [
        multiprocessing.get_context("fork").Process(target=add_many, args=(lock, counter)) for _ in range(4)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert counter.read_text() == "200"


def test_leaving_does_not_remove_the_next_holders_file(lock, monkeypatch):
    """Some releases of filelock unlink the path as they let go, whoever has made it since."""
    kernel_file, unlink = lock.with_suffix(".flock"), locks._unlink_quietly
    monkeypatch.setattr(locks, "_unlink_quietly", lambda path: (unlink(path), path.touch()))
    with locks.held(lock, "busy"):
        pass
    assert kernel_file.exists()
