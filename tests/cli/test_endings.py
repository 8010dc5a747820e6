"""The exit status says whose fault an error is."""

import subprocess
import sys

import pytest

from tests.support import cli

TASK = """
import json, otxgraph
class Mine(otxgraph.Model):
    def setup_dataset(self, directory):
        {statement}
"""
OUR_OWN = """
import otxgraph.cli, otxgraph.cli.endings as endings
endings.run(lambda: exec({statement!r}, vars(otxgraph.cli)))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement", ["raise OSError('truncated')", "open('missing')", "json.loads('')"]
)
def test_an_error_of_the_tasks_code_is_bad_input(tmp_path, statement):
    (tmp_path / "mine.py").write_text(TASK.format(statement=statement), "utf-8")
    ran = cli("check", "example:cnn", "--task=mine.py:Mine", "--data=.", cwd=tmp_path)
    assert ran.returncode == 2
    assert 'mine.py", line 5' in ran.stderr and "bug in otxgraph" not in ran.stderr


@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("raise OSError('truncated')", 70),
        ("open('missing')", 70),
        ("import json; json.loads('')", 70),
        ("import errno; raise OSError(errno.EMFILE, 'Too many open files')", 2),
    ],
)
def test_an_error_of_our_own_code_is_a_bug_unless_the_system_refused(tmp_path, statement, status):
    command = [sys.executable, "-c", OUR_OWN.format(statement=statement)]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (ran.returncode, "bug in otxgraph" in ran.stderr) == (status, status == 70)


def test_a_library_outside_site_packages_is_not_taken_for_a_task(tmp_path):
    (tmp_path / "networkx.py").write_text("raise RuntimeError('broken')", "utf-8")
    ran = cli("clusters", "example:cnn", cwd=tmp_path)
    assert ran.returncode == 70 and "broken" in ran.stderr and "--task" not in ran.stderr


SWALLOWING = """
import signal, time
import otxgraph.cli.endings as endings
signal.signal(signal.SIGINT, signal.default_int_handler)
kept = []
class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
def command():
    try:
        try:
            {interrupted}
        except BaseException as error:
            {handled}
        time.sleep(20)
        print("ran on")
    finally:
        time.sleep(0.2)
        print("cleaned up")
endings.run(command)
"""


@pytest.mark.parametrize(
    ("interrupted", "handled"),
    [
        ("signal.raise_signal(signal.SIGINT)", "pass"),
        ("signal.raise_signal(signal.SIGINT)", "kept.append(error)"),
        ("signal.raise_signal(signal.SIGINT)", "raise ImportError"),
        ("Finalized()", "raise"),
    ],
)
def test_a_swallowed_ctrl_c_still_ends_the_command_and_lets_it_clean_up(interrupted, handled):
    script = SWALLOWING.format(interrupted=interrupted, handled=handled)
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (130, "cleaned up\n", "Interrupted.\n")
