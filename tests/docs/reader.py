"""Following a page as a reader would: its blocks in order, in one folder."""

import glob
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import msgspec

from otxgraph.cli.group import group
from tests.docs.exemptions import exemption
from tests.docs.stand_ins import STAND_INS
from tests.support import COMMAND, ROOT

_DECODERS = {"json": msgspec.json.decode, "toml": tomllib.loads}
_EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def find_command(arguments):
    """The command that the words after ``otxgraph`` name, and the words that are left for it."""
    command, rest = group, list(arguments)
    while isinstance(command, click.Group) and rest and not rest[0].startswith("-"):
        name = rest.pop(0)
        command = command.get_command(click.Context(command), name)
        assert command, f"there is no command {name}"
    return command, rest


def plain_words(words):
    """Without the settings of the environment, and the folder of a virtual one."""
    program, *rest = [word for word in words if not re.match(r"[A-Z_]+=", word)]
    return [program.removeprefix(".venv/bin/"), *rest]


class Reader:
    """Works in the current folder. Commands run in this process, with no budget for timing."""

    def __init__(self, capture):
        self._capture = capture
        self._files = {}
        self._names = {"__name__": "example"}
        self._printed = ""

    def follow(self, block):
        self._supply(f"{block.title} {block.text}")
        if block.title:
            self._write(block)
        if block.language in _DECODERS:
            _DECODERS[block.language](block.text)
        elif block.language == "output":
            self._expect(block.text)
        elif block.title or block.language == "text":
            return
        elif block.language == "python":
            self._python(block)
        else:
            assert block.language == "sh", "fence it as sh, python, output, text, json or toml"
            for words in block.commands():
                self._shell(plain_words(words))

    def _supply(self, text):
        for name, make in STAND_INS.items():
            path = Path(name.replace("*", "1")).absolute()
            start = "^" if name.endswith("/") else r"(?<![\w./-])"
            if re.search(start + re.escape(name), text) and not path.exists():
                make(path)

    def _write(self, block):
        path, text = Path(block.title), block.text
        if block.language == "diff":
            text = path.read_text("utf-8")
            for hunk in block.text.split("@@\n"):
                old, new = (
                    "".join(line[1:] for line in hunk.splitlines(True) if line[0] != other)
                    for other in "+-"
                )
                assert text.count(old) == 1, f"{path} does not have, once:\n{old}"
                text = text.replace(old, new)
        path.write_text(text, "utf-8")
        self._files[block.title] = text

    def _expect(self, text):
        """Each line of an ``output`` block is in what the example before it printed."""
        printed = " ".join(self._printed.split())
        for line in text.splitlines():
            assert " ".join(line.split()) in printed, f"{line} was not printed:\n{self._printed}"

    def _python(self, block):
        code = compile(block.text, block.place, "exec")
        if exemption(block.text):
            return
        exec(code, self._names)
        for name in re.findall(r"^def (test_\w+)\(\)", block.text, re.M):
            self._names[name]()
        self._printed = self._capture.readouterr().out

    def _shell(self, words):
        program, *arguments = words
        line = shlex.join(words)
        if exemption("\n".join([line, *(self._files.get(word, "") for word in words)])):
            _parse(program, arguments)
            return
        assert program in ("otxgraph", "python"), f"{line}: run it, or add to exemptions.py"
        arguments = [found for word in arguments for found in sorted(glob.glob(word)) or [word]]
        if program == "python":
            script = [str(ROOT / word) if (ROOT / word).is_file() else word for word in arguments]
            status = subprocess.run([sys.executable, *script], timeout=300).returncode
        else:
            status = self._otxgraph(arguments)
        self._printed, errors = self._capture.readouterr()
        # To these, 1 means that they found a fault.
        finds = program == "otxgraph" and arguments[0] in ("check", "conformance")
        assert status in (0, finds) and self._printed, f"{line}\n{self._printed}{errors}"

    def _otxgraph(self, arguments):
        _parse("otxgraph", arguments)
        if any(flag.name == "budget" for flag in find_command(arguments)[0].params):
            arguments = [*arguments, "--budget", "0"]
        if Path("otxgraph").is_dir():  # A recipe has changed a copy of the package.
            return subprocess.run([*COMMAND, *arguments], timeout=300).returncode
        try:
            group(arguments, prog_name="otxgraph")
        except SystemExit as end:
            return end.code


def _parse(program, arguments):
    """Check what can be checked of a command without running it."""
    if program == "otxgraph" and not {"--help", "--version"} & {*arguments}:
        command, rest = find_command(arguments)
        command.make_context("otxgraph", rest)
    elif program == "dask":
        from distributed.cli.dask_worker import main

        assert arguments[0] == "worker"
        main.make_context("dask worker", arguments[1:])
    elif "install" in arguments:
        for extras in re.findall(r"\[(.+?)\]", " ".join(arguments)):
            assert {*extras.split(",")} <= _EXTRAS.keys(), f"{extras}: no such extra"
