"""Where a command's files go."""

import itertools
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from otxgraph.common.errors import OtxgraphError

_DEVICE = re.compile(r"^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", re.I)  # Reserved in Windows.


def default_directory(source: str, ending: str = "", result: str | None = None) -> Path:
    """A folder named after a model or a configuration, in characters that every system takes.

    Args:
        result: The file there that says which model it is of. Another model's folder is left
            alone: the name then starts with the model's own folder, and at last ends in a number.
    """
    remote = re.match(r"hf://|https?://[^/]*/", source)
    name = source[remote.end() :].partition("?")[0] if remote else Path(source).name
    name = re.sub(r"^example:|\.(onnx|json)$", "", name)
    longer = name if remote else f"{Path(os.path.abspath(source)).parent.name}-{name}"
    names = itertools.chain([name, longer], (f"{longer}-{n}" for n in itertools.count(2)))
    folders = (_folder(each, ending) for each in names)
    return next(f for f in folders if result is None or not _is_of_another(f / result, source))


def _folder(name: str, ending: str) -> Path:
    name = (re.sub(r"[^\w.]+", "-", name).strip(".-")[-100:] or "model") + ending
    return Path("otxgraph-out", _DEVICE.sub(r"\g<0>_", name))


def _is_of_another(result: Path, source: str) -> bool:
    from otxgraph.common.reading import read_head

    try:
        found = re.search(rb'"model": ?("(?:[^"\\]|\\.)*")', read_head(result))
        return bool(found and os.path.realpath(json.loads(found[1])) != os.path.realpath(source))
    except (OtxgraphError, ValueError):
        return False  # There is no result to lose.


def json_writer(directory: Path | None, name: str) -> Callable[[object], list[Path]]:
    """Check ``-o`` before the work, and give what saves the result there afterwards."""
    from otxgraph.common.files import make_directory, write_atomically
    from otxgraph.common.rows import as_json

    if directory is None:
        return lambda result: []
    target = make_directory(directory) / name
    return lambda result: [write_atomically(target, json.dumps(as_json(result)))]
