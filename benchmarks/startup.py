"""How long `--help` takes, for the command and each subcommand, against a bare interpreter.

    python benchmarks/startup.py

Exits 1 if any takes 0.2 s or more.
"""

import os
import statistics
import subprocess
import sys
import time

import click

from otxgraph.cli.group import group

TARGET_S, TURNS = 0.2, 11
BARE = "-c", "pass"


def paths(command=group, *words):
    yield words
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from paths(command.get_command(context, name), *words, name)


def seconds(arguments):
    # An installed package has its bytecode.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, env=environment, check=True
    )
    return time.perf_counter() - start


if __name__ == "__main__":
    runs = {BARE: []} | {("-m", "otxgraph", *words, "--help"): [] for words in paths()}
    for _ in range(TURNS):
        for arguments, times in runs.items():
            times.append(seconds(arguments))
    typical = {arguments: statistics.median(times) for arguments, times in runs.items()}
    for arguments, took in typical.items():
        name = " ".join(arguments)
        print(f"python {name:36}{took * 1000:5.0f} ms  {took / typical[BARE]:4.1f} times bare")
    sys.exit(max(typical.values()) >= TARGET_S)
