"""Where a command's files go."""

import json
import re
from collections.abc import Callable
from pathlib import Path

_DEVICE = re.compile(r"^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", re.I)  # Reserved in Windows.


def default_directory(source: str, ending: str = "") -> Path:
    """A folder named after a model or a configuration, in characters that every system takes."""
    name = source.removeprefix("hf://") if source.startswith("hf://") else Path(source).name
    name = re.sub(r"[^\w.]+", "-", re.sub(r"^example:|\.(onnx|json)$", "", name))
    name = (name.strip(".-")[-100:] or "model") + ending
    return Path("otxgraph-out", _DEVICE.sub(r"\g<0>_", name))


def json_writer(directory: Path | None, name: str) -> Callable[[object], list[Path]]:
    """Check ``-o`` before the work, and give what saves the result there afterwards."""
    from otxgraph.common.files import make_directory, write_atomically
    from otxgraph.common.rows import as_json

    if directory is None:
        return lambda result: []
    target = make_directory(directory) / name
    return lambda result: [write_atomically(target, json.dumps(as_json(result)))]
