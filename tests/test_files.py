import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from talweg import files
from talweg.files import check_destination, replacing, write_text


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "table.csv"
    write_text(path, "old µ")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text("utf-8") == "old µ"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name == "nt", reason="Windows has other modes and links.")
def test_a_link_and_the_permissions_stay(tmp_path):
    path, link = tmp_path / "private", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    write_text(link, "new")
    assert link.is_symlink() and path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_bad_destination_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        write_text(tmp_path / "missing" / "a.txt", "")
    with pytest.raises(IsADirectoryError, match="it is a folder"):
        write_text(tmp_path, "")


def test_a_brief_reader_does_not_stop_a_write(tmp_path):
    write_text(path := tmp_path / "checkpoint", "old")
    with replacing(path) as file:
        file.write(b"new")
        threading.Timer(0.1, path.open().close).start()
    assert path.read_text() == "new"


@pytest.mark.skipif(os.name != "nt", reason="Elsewhere an open file can be replaced.")
def test_a_file_that_stays_open_is_named_and_kept(tmp_path):
    import _winapi

    write_text(path := tmp_path / "table.csv", "old")
    refused = pytest.raises(PermissionError, match=r"table\.csv: another program has it open")
    with path.open(), refused:
        write_text(path, "new")
    others_only_read = 1  # FILE_SHARE_READ, as a spreadsheet opens it.
    handle = _winapi.CreateFile(
        str(path), _winapi.GENERIC_READ, others_only_read, 0, _winapi.OPEN_EXISTING, 0, 0
    )
    with refused:
        check_destination(path)
    _winapi.CloseHandle(handle)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def writer(path):
    """Return a process that is in the middle of writing `path`, until it gets a line."""
    code = (
        "import runpy, sys\n"
        "with runpy.run_path(sys.argv[1])['replacing'](sys.argv[2]) as file:\n"
        "    file.write(b'theirs'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", code, files.__file__, path], **pipes)
    process.stdout.readline()
    return process


def test_the_drafts_of_killed_writers_go_and_that_of_a_live_one_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_IDLE_ON_WINDOWS", -1)
    own = {".talweg-draft-notes.tmp", ".talweg-0123456789abcdef.tmp", "run.tmp"}
    for name in own:
        (tmp_path / name).touch()
    with writer(tmp_path / "live") as live:
        for number in range(3):
            with writer(tmp_path / f"killed{number}") as process:
                process.kill()
        write_text(tmp_path / "live", "ours")
        live.communicate(b"\n")
    assert live.returncode == 0 and (tmp_path / "live").read_text() == "theirs"
    assert set(os.listdir(tmp_path)) == {"live", *own}


def test_the_draft_of_another_machine_gets_a_day(tmp_path):
    fresh, stale = (tmp_path / f".talweg-draft-00000000-{digit * 16}.tmp" for digit in "01")
    fresh.touch()
    stale.touch()
    os.utime(stale, (0, 0))
    write_text(tmp_path / "a", "")
    assert fresh.exists() and not stale.exists()


def test_threads_write_side_by_side(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: write_text(tmp_path / str(i), str(i)), range(100)))
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {
        str(i): str(i) for i in range(100)
    }
