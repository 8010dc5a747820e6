"""The module and the line of Python behind a node, from what PyTorch's exporters record.

The paths in a model are only text. They are never opened.
"""

import ast
import functools
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

import onnx

from otxgraph.model.graph import Place, SourceLine

_LONGEST_TRACE = 100_000
_LONGEST_TEXT = 200
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"

# As Python prints a traceback, outermost first. The dynamo exporter writes these.
_TRACEBACK_FRAME = re.compile(
    r'^ *File "([^"\n]+)", line (\d{1,9})\b.*(?:\n +(?!File ")(\S.*))?', re.M
)
# Innermost first, and without code. The TorchScript exporter writes these with verbose=True.
_TRACER_FRAME = re.compile(r"^(.+)\((\d{1,9})\): \S+$", re.M)
# For a scripted function it quotes several lines, and marks the one that is meant.
_MARKED_LINE = re.compile(r"^(.*)\n *~+ <--- HERE", re.M)

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_HOME = re.compile(r".*/(?:home|users)/[^/]+/|/root/", re.I)
_TORCH_CHECKOUT = re.compile(r"(?:^|/)torch/(?:nn|fx|jit|onnx|ao|export|autograd|_\w+)[/.]")
_PASSES_ON = re.compile(r"\((?:self, )?\*args, \*\*kwargs\)$")


class _Frame(NamedTuple):
    path: str
    line: int
    code: str


def read_place(proto: onnx.NodeProto, name: str) -> Place:
    """Where a node was written. Without metadata, its module is read from its name."""
    if not proto.metadata_props and not proto.doc_string:
        return Place(_scope_in_name(name))
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    # Both lists go from the outermost module inwards, and end with the operator itself.
    scopes = _strings(metadata.get("pkg.torch.onnx.name_scopes", ""))[:-1]
    scope = scopes[-1].removeprefix(_NO_MODULE) if scopes else _scope_in_name(name)
    classes = _strings(metadata.get("pkg.torch.onnx.class_hierarchy", ""))[:-1]
    own = tuple(name for name in classes if not name.startswith(("torch.", _NO_MODULE)))
    trace = metadata.get("pkg.torch.onnx.stack_trace") or proto.doc_string
    module_class = own[-1].rpartition(".")[2][:_LONGEST_TEXT] if own else ""
    return Place(scope, module_class, _source_line(trace[-_LONGEST_TRACE:], own))


def _scope_in_name(name: str) -> str:
    return name.rpartition("/")[0].strip("/")


@functools.lru_cache(maxsize=1024)
def _strings(text: str) -> tuple[str, ...]:
    """The items of a list as Python prints it, or none if it is anything else."""
    try:
        items = ast.literal_eval(text) if text else None
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ()
    return tuple(map(str, items)) if isinstance(items, list) else ()


@functools.lru_cache(maxsize=1024)
def _source_line(trace: str, classes: tuple[str, ...]) -> SourceLine | None:
    """The innermost frame that is neither torch's own nor a decorator's."""
    frames, script = _frames(trace.replace("\r\n", "\n"))
    own = [frame for frame in frames if not _is_torch(frame.path)]
    own = [frame for frame in own if not _PASSES_ON.search(frame.code)] or own
    if not own:
        return None
    path, line, code = own[-1]
    file = _short_path(path, classes, posixpath.dirname(script))
    code = code if len(code) <= _LONGEST_TEXT else code[: _LONGEST_TEXT - 1] + "…"
    return SourceLine(file[-_LONGEST_TEXT:], line, code)


def _frames(trace: str) -> tuple[list[_Frame], str]:
    """The frames inside the model, outermost first, and the outermost file of the whole trace."""
    frames = [_frame(*found) for found in _TRACEBACK_FRAME.findall(trace)]
    if frames and (marked := _MARKED_LINE.search(trace)):
        frames = [frames[0]._replace(code=marked[1].strip())]
    frames = frames or [_frame(*found) for found in reversed(_TRACER_FRAME.findall(trace))]
    tracer = [i for i, frame in enumerate(frames) if frame.path.endswith("torch/jit/_trace.py")]
    return frames[max(tracer, default=0) :], frames[0].path if frames else ""


def _frame(path: str, line: str, code: str = "") -> _Frame:
    return _Frame(posixpath.normpath(path.strip().replace("\\", "/")), int(line), code.strip())


def _is_torch(path: str) -> bool:
    if installed := _INSTALLED.match(path):
        return path.startswith("torch/", installed.end())
    return path.startswith("<eval_with_key>") or bool(_TORCH_CHECKOUT.search(path))


def _short_path(path: str, classes: Sequence[str], project: str) -> str:
    """A path from its package or project down, which says nothing of the user's folders."""
    if installed := _INSTALLED.match(path):
        return path[installed.end() :]
    home = _HOME.match(path)
    below_home = path[home.end() :] if home else path
    for name in reversed(classes):
        module = name.rpartition(".")[0].replace(".", "/")
        for file in (f"{module}.py", f"{module}/__init__.py"):
            if f"/{below_home}".endswith(f"/{file}"):
                return file
    if project.count("/") > 1 and path.startswith(f"{project}/"):
        return min(path[len(project) + 1 :], below_home, key=len)
    return posixpath.basename(path)
