"""Outputs replace earlier ones whole, or not at all."""

import errno
import os
from pathlib import Path

import pytest

from otxgraph import OtxgraphError
from otxgraph.common.files import earlier_files, staged, write_atomically

OLD = {"a": "old", "b": "old", "other": "old"}
NEW = {"a": "new", "b": "new", "c": "new"}


def contents(folder):
    return {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    for name, text in OLD.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def write_new(staging):
    for name, text in NEW.items():
        (staging / name).write_text(text)


def test_a_set_replaces_its_namesakes(folder):
    with staged(folder) as staging:
        write_new(staging)
        warnings = earlier_files(folder, staging, ["a", "other", "absent"])
    assert contents(folder) == OLD | NEW
    assert warnings == [f"Not from this run, in {folder}: other."]


@pytest.mark.parametrize("step", range(5))
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")], ids=repr)
def test_a_set_cut_off_at_any_move(folder, monkeypatch, step, error):
    """Ctrl-C lands after a move, and a failure before it."""
    replace, seen = Path.replace, []

    def move(source, destination):
        seen.append({contents(folder).get(name) for name in NEW})
        if len(seen) != step + 1 or not isinstance(error, OSError):
            replace(source, destination)
        if len(seen) == step + 1:
            raise error

    monkeypatch.setattr(Path, "replace", move)
    with pytest.raises((KeyboardInterrupt, OtxgraphError)), staged(folder) as staging:
        write_new(staging)
    assert contents(folder) == OLD
    assert not any(texts >= {"old", "new"} for texts in seen)


def test_a_folder_in_the_way_is_kept(folder):
    (folder / "c").mkdir()
    with pytest.raises(OtxgraphError, match="c: is a directory"), staged(folder) as staging:
        write_new(staging)
    assert contents(folder) == OLD | {"c": False}


def test_an_error_names_the_final_place(folder):
    with pytest.raises(OtxgraphError) as caught, staged(folder) as staging:
        (staging / "a").mkdir()
        write_atomically(staging / "a", "new")
    assert str(caught.value).startswith(f"{folder / 'a'}: is a directory")


def test_a_full_temporary_folder_is_not_blamed_on_the_output(folder):
    with pytest.raises(OtxgraphError, match="set TMPDIR"), staged(folder):
        raise OSError(errno.ENOSPC, "full")


@pytest.mark.parametrize("together", [False, True])
def test_a_result_is_on_the_disk_before_the_earlier_one_goes(folder, monkeypatch, together):
    synced = {}

    def fsync(descriptor):
        status = os.fstat(descriptor)
        synced[status.st_ino] = status.st_size, contents(folder).get("a")

    monkeypatch.setattr(os, "fsync", fsync)
    if together:
        with staged(folder) as staging:
            write_new(staging)
    else:
        write_atomically(folder / "a", "new")
    for name in NEW if together else "a":
        assert synced[(folder / name).stat().st_ino] == (3, "old")
