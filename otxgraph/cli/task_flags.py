"""``--task`` and ``--data``: running a command on the user's own samples."""

import importlib
import inspect
import runpy
import sys
from pathlib import Path
from typing import Any

import click

from otxgraph.cli import options
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath

NAMES = "resnet, mobilenet, shufflenet, squeezenet, googlenet, ssd, yolo, faster-rcnn"
_DATASET_FLAGS = ("labels", "classes", "limit")
flags = options.together(
    click.option("--task", metavar="NAME", help=f"{NAMES}, or your own as FILE.py:CLASS."),
    click.option("--data", metavar="DIR", help="The task's samples, to score at every level."),
    click.option("--labels", metavar="FILE", help="A label file or COCO JSON, if not in DIR."),
    click.option("--classes", metavar="FILE", help="The model's class names, if not in DIR."),
    click.option("--limit", type=int, metavar="N", help="Use N images, spread over DIR."),
)


def open_task(model: str, given: dict[str, Any]) -> StrPath:
    """Take this module's flags out of ``given``. Returns a Model with its dataset, or ``model``."""
    name, directory = given.pop("task"), given.pop("data")
    settings = {flag: value for flag in _DATASET_FLAGS if (value := given.pop(flag)) is not None}
    if name is None and directory is None and not settings:
        return model
    if name is None:
        raise OtxgraphError(f"--task is missing. Name one of {NAMES}, or FILE.py:CLASS.")
    if directory is None:
        raise OtxgraphError("--data is missing. Name the folder that holds the samples.")
    kind = _task_class(name)
    if not Path(directory).exists():
        raise OtxgraphError(f"--data {directory}: no such folder. Check the path.")
    made = kind(model)
    try:
        inspect.signature(made.setup_dataset).bind(directory, **settings)
    except TypeError as error:
        raise OtxgraphError(
            f"--task {name}: its setup_dataset cannot be called ({error}). It is given --data, "
            "and --labels, --classes and --limit as keywords."
        ) from error
    made.setup_dataset(directory, **settings)
    opened: StrPath = made
    return opened


def _task_class(name: str) -> Any:
    """A ready class by its name, or the user's own from ``FILE.py:CLASS`` or ``MODULE:CLASS``."""
    from otxgraph import tasks

    if ":" not in name:
        if ready := tasks.find(name):
            return ready
        raise OtxgraphError(f"--task {name}: is not known. Use {NAMES}, or FILE.py:CLASS.")
    home, _, class_name = name.rpartition(":")
    if home.endswith(".py"):
        if not Path(home).is_file():
            raise OtxgraphError(f"--task {name}: there is no file {home}. Check the path.")
        # As when it is run as a script, it may import its neighbours.
        sys.path.append(str(Path(home).resolve().parent))
        names = runpy.run_path(home, run_name=Path(home).stem)
    else:
        try:
            names = vars(importlib.import_module(home))
        except (ImportError, ValueError, TypeError) as error:
            raise OtxgraphError(
                f"--task {name}: cannot be imported ({error}). Write it as FILE.py:CLASS."
            ) from error
    kind = names.get(class_name)
    if not (isinstance(kind, type) and issubclass(kind, tasks.Model)):
        raise OtxgraphError(
            f"--task {name}: {home} has no subclass of otxgraph.Model named {class_name}. "
            "Check the name."
        )
    return kind
