"""What another tool did to a model, as places that can be taken over one by one.

Optimizers and quantizers keep the names of the tensors at the edges of what they change. A name
that stands for another value afterwards gives a wrong model, which its validation shows.
"""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from onnx import ModelProto, NodeProto, TensorProto, numpy_helper

from otxgraph.common.groups import connected
from otxgraph.model import protos
from otxgraph.model.editable import EditableModel
from otxgraph.model.scope import Scope


@dataclass(frozen=True)
class Replacement:
    """Some nodes of a model, and those with which a tool's copy computes the same results.

    Attributes:
        nodes: The names of the old nodes, in order.
        work: The new nodes' ops and attributes. Two tools that do the same give equal ones.
    """

    nodes: tuple[str, ...]
    old_ops: tuple[str, ...]
    new_ops: tuple[str, ...]
    work: frozenset[Hashable] = field(repr=False)
    new: tuple[NodeProto, ...] = field(compare=False, repr=False)
    copy: "_Copy" = field(compare=False, repr=False)


class _Side:
    """A main graph whose constants are known by their content, and whose nodes by their work."""

    def __init__(self, model: ModelProto) -> None:
        self.scope = scope = Scope(model)
        self.constants = {n: t for n, t in scope.stored.items() if n not in scope.inputs}
        self.nodes = []
        for node in scope.nodes:
            if (value := protos.literal(node)) is None:
                self.nodes.append(node)
            else:
                self.constants[node.output[0]] = value
        self.contents = {name: _content(tensor) for name, tensor in self.constants.items()}
        self.computed = {name for node in self.nodes for name in node.output if name}

    def signature(self, node: NodeProto) -> Hashable:
        inputs = tuple(self.contents.get(name, name) for name in node.input)
        return _operator(node), inputs, tuple(node.output)


class _Copy(_Side):
    """A tool's result.

    Attributes:
        shared: The tensors that the original computes or is fed too.
        known: The original's name for each constant that it also stores.
    """

    def __init__(self, model: ModelProto, original: _Side) -> None:
        super().__init__(model)
        inputs = original.scope.inputs.keys()
        self.shared = (self.computed & original.computed) | (inputs - self.constants.keys())
        stored = {c: name for name, c in original.contents.items() if name in original.scope.stored}
        self.known = {name: stored[c] for name, c in self.contents.items() if c in stored}


def _content(tensor: TensorProto) -> Hashable:
    if protos.is_external(tensor):
        data = repr(sorted(protos.external_entries(tensor).items())).encode()
    else:
        data = tensor.raw_data or repr(numpy_helper.to_array(tensor).tolist()).encode()
    return tensor.data_type, tuple(tensor.dims), hashlib.sha256(data).digest()


def _operator(node: NodeProto) -> Hashable:
    return node.domain, node.op_type, frozenset(a.SerializeToString() for a in node.attribute)


def find_replacements(original: ModelProto, result: ModelProto) -> list[Replacement]:
    """The places where a tool's result differs. Both must have their weights in one folder."""
    if protos.opset_of(original) != protos.opset_of(result):
        return []
    before = _Side(original)
    sides = before, (after := _Copy(result, before))
    signatures = [[side.signature(node) for node in side.nodes] for side in sides]
    unchanged = set(signatures[0]) & set(signatures[1])
    changed = {
        (number, index): node
        for number, side in enumerate(sides)
        for index, node in enumerate(side.nodes)
        if signatures[number][index] not in unchanged
    }
    links: dict[Hashable, list[tuple[int, int]]] = {}
    for key, node in changed.items():
        side = sides[key[0]]
        inner = (name for name in protos.reads(node) if name in side.computed)
        for name in (*filter(None, node.output), *(n for n in inner if n not in after.shared)):
            links.setdefault(name if name in after.shared else (key[0], name), []).append(key)
    functions = {(function.domain, function.name) for function in result.functions}
    overridable = before.scope.inputs.keys() & before.scope.stored.keys()
    found = []
    for group in connected(changed, links.values()):
        old, new = ([changed[key] for key in group if key[0] == side] for side in (0, 1))
        is_flat = len(protos.nested(new)) == len(new)
        calls = any((node.domain, node.op_type) in functions for node in new)
        # The tool may have taken such an input for a constant.
        folds_input = any(name in overridable for node in old for name in node.input)
        is_same = Counter(map(_operator, old)) == Counter(map(_operator, new))
        if old and new and is_flat and not is_same and not calls and not folds_input:
            work = frozenset(
                (_operator(node), tuple(map(after.contents.get, node.input))) for node in new
            )
            names = tuple(node.name for node in old)
            found.append(Replacement(names, _ops(old), _ops(new), work, tuple(new), after))
    return found


def _ops(nodes: Iterable[NodeProto]) -> tuple[str, ...]:
    return tuple(sorted(node.op_type for node in nodes))


def apply_replacements(
    model: ModelProto, replacements: Sequence[Replacement]
) -> tuple[ModelProto, list[Replacement]]:
    """A copy with those of them that still fit it, and which these are."""
    editable, values = EditableModel(model), protos.defined(model.graph)
    applied = [each for each in replacements if _fits(editable, values, each)]
    for each in applied:
        _replace(editable, each)
    return editable.finish(), applied


def _fits(model: EditableModel, values: set[str], replacement: Replacement) -> bool:
    copy, nodes = replacement.copy, [model.nodes.get(name) for name in replacement.nodes]
    names = {name for node in replacement.new for name in (*node.input, *node.output)}
    needed = {copy.known.get(n, n) for n in names if n in copy.shared or n in copy.known}
    written = {name for node in replacement.new for name in node.output} & copy.shared
    return (
        model.opset == copy.scope.opset
        and _ops(filter(None, nodes)) == replacement.old_ops
        and written <= {name for node in filter(None, nodes) for name in node.output}
        and needed <= values
    )


def _replace(model: EditableModel, replacement: Replacement) -> None:
    copy, writer = replacement.copy, model.beside(replacement.nodes[-1])
    names = dict(copy.known) | {name: name for name in copy.shared} | {"": ""}
    results = {name for node in replacement.new for name in node.output if name in copy.shared}
    for old in map(model.nodes.__getitem__, replacement.nodes):
        old.output[:] = [model.fresh(name) if name in results else name for name in old.output]
    for node in replacement.new:
        for name in node.input:
            if name not in names:
                names[name] = writer.store(copy.constants[name])
        inputs = [names[name] for name in node.input]
        made = writer.make(node.op_type, inputs, len(node.output), domain=node.domain)
        made.attribute.extend(node.attribute)
        made.metadata_props.extend(writer.node.metadata_props)
        for slot, name in enumerate(node.output):
            made.output[slot] = names.setdefault(name, made.output[slot])
            if name in copy.scope.types and name not in copy.shared:
                model.graph.value_info.add(name=names[name], type=copy.scope.types[name])
        if node.domain:
            protos.import_domain(model.proto, node.domain)
