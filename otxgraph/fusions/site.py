"""What a rule reports: a place that a fusion might take, and what might be stopping it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from onnx import NodeProto

from otxgraph.capture.misses import Code
from otxgraph.fusions.counterfactuals import bypass, suppose_shape
from otxgraph.model.editable import Edit, repoint, swap, unlist
from otxgraph.model.optimizers import RULES
from otxgraph.model.scope import Scope, show

Kind = Literal[
    "reorder",
    "respell",
    "unlist",
    "infer_shapes",
    "fix_shapes",
    "opset",
    "drop_output",
    "disable",
    "offline",
    "rewrite",
    "outside",
    "lossy",
]
Test = Callable[[Scope], bool]
# These only take work away, so that disabling one is seldom worth a timing.
_HARMLESS = frozenset(
    "ConstantFolding ConstantSharing CommonSubexpressionElimination ReshapeFusion".split()
).union(RULES["Level1_RuleBasedTransformer"])


@dataclass(frozen=True)
class Fix:
    """A change to the whole model, or to its session, that is meant to keep the results.

    Attributes:
        sentence: In the imperative. It is the same at every place of one miss.
        node: Where ``edit`` acts. With the sentence, it tells one fix from another.
    """

    kind: Kind
    sentence: str
    node: str = ""
    edit: Edit | None = field(default=None, compare=False)
    disabled: tuple[str, ...] = ()
    opset: int | None = None
    config: tuple[tuple[str, str], ...] = ()


INFER_SHAPES = Fix("infer_shapes", "Store the shapes that ORT's symbolic inference finds")
FIX_SHAPES = Fix("fix_shapes", "Fix the sizes of the inputs")
UNLIST = Fix("unlist", "Take the initializers out of the graph's inputs", "", unlist)
OFFLINE = Fix("offline", "Run ORT's offline transformer optimizer")
WITHOUT_QDQ = Fix(
    "disable",
    "Set session.disable_quant_qdq, so that weights are dequantized once",
    config=(("session.disable_quant_qdq", "1"),),
)


def disable(optimizer: str) -> Fix:
    return Fix("disable", f"Disable {optimizer}", disabled=(optimizer,))


def worth_disabling(optimizers: Iterable[str]) -> list[Fix]:
    return [disable(name) for name in optimizers if name not in _HARMLESS]


def session_changes(fixes: Sequence[Fix]) -> tuple[tuple[str, ...], dict[str, str]]:
    """The optimizers that these fixes disable, and the configuration entries that they set."""
    disabled = tuple(dict.fromkeys(name for fix in fixes for name in fix.disabled))
    return disabled, dict(entry for fix in fixes for entry in fix.config)


def sentence(fixes: Iterable[Fix]) -> str:
    first, *rest = dict.fromkeys(fix.sentence for fix in fixes)
    more = [f"{len(rest) - 5} more"] if len(rest) > 6 else []
    rest = [text[0].lower() + text[1:] for text in (rest[:5] if more else rest)]
    return "; ".join([first, *rest, *more]) + "."


@dataclass(frozen=True)
class Candidate:
    """A candidate blocker: something that may stop a fusion.

    Attributes:
        message: Names in it are quoted, so that repeated layers read alike without them.
        counterfactual: Removes it from an extracted subgraph, whatever that does to the results.
        likely: Whether to name it when no trial can tell.
        cure: The op or type to use instead, by which a hint is chosen.
    """

    code: Code
    node: str
    message: str
    counterfactual: Edit | None = field(default=None, compare=False)
    fix: Fix | None = None
    likely: bool = True
    cure: str = ""


@dataclass
class Site:
    """Nodes that compute what an optimizer fuses.

    Attributes:
        nodes: In order; the last gives the result.
        joint: A value between them that the fusion does away with. Empty if they are one op.
        fired: Whether the extracted subgraph, once optimized, shows the fusion.
        source: The input, for the rules that build on this site.
        constants: Values that ORT may need as constants, each with one that it would accept.
        shared: Inner values that other nodes may read as well.
        missed: Decides on the fully optimized graph, in place of ``joint``.
        unfused: The same on the graph at level extended.
        taken: Whether the same optimizer has fused its last or first node with another neighbour.
        neighbours: Nodes outside it that ORT looks at too, and that are extracted with it.
        in_layout: Whether NchwcTransformer can be what fuses it, and so stays on in a trial.
        only_on: The provider that has the fusion, if the CPU does not.
        opsets: Others at which to try.
        parts: The sites that have to be fused first.
        scope: The key of the subgraph that holds it.
    """

    optimizer: str
    nodes: list[NodeProto]
    joint: str
    fired: Test
    candidates: list[Candidate] = field(default_factory=list)
    source: str = ""
    constants: dict[str, Any] = field(default_factory=dict)
    shared: set[str] = field(default_factory=set)
    missed: Test | None = None
    unfused: Test | None = None
    taken: Test | None = None
    neighbours: list[NodeProto] = field(default_factory=list)
    in_layout: bool = False
    only_on: str = ""
    opsets: tuple[int, ...] = (17, 21, 12)
    parts: list["Site"] = field(default_factory=list)
    scope: str = ""

    @property
    def output(self) -> str:
        return self.nodes[-1].output[0]

    def building_on(self, scope: Scope, *parts: "Site | None") -> "Site":
        """Take in the sites that have to be fused first, and their candidate blockers."""
        for part in filter(None, parts):
            self.nodes = scope.in_order(self.nodes + part.nodes)
            self.candidates = self.candidates + part.candidates
            self.constants = part.constants | self.constants
            self.shared = self.shared | part.shared
            self.parts = self.parts + part.parts + ([part] if part.joint else [])
        return self


class Known:
    """The sites that earlier rules found in a scope, fused or not."""

    def __init__(self) -> None:
        self.sites: list[Site] = []
        self._holding: dict[str, list[Site]] = {}

    def add(self, site: Site) -> None:
        self.sites.append(site)
        for node in site.nodes:
            self._holding.setdefault(node.name, []).append(site)

    def of(self, *prefixes: str) -> list[Site]:
        return [site for site in self.sites if site.optimizer.startswith(prefixes)]

    def holding(self, node: NodeProto, *prefixes: str) -> Site | None:
        found = self._holding.get(node.name, ())
        return next((site for site in found if site.optimizer.startswith(prefixes)), None)


Rule = Callable[[Scope, Known], Iterator[Site]]


def alone(node: NodeProto, optimizer: str = "") -> Site:
    """One node, on which other sites may build."""
    return Site(optimizer, [node], "", makes(), source=node.input[0])


def makes(*ops: str) -> Test:
    return lambda result: bool(result.of_type(*ops))


def lacks(*ops: str) -> Test:
    return lambda result: not result.of_type(*ops)


def removes(tensor: str) -> Test:
    return lambda result: result.maker(tensor) is None


def still_runs(node: NodeProto) -> Test:
    return lambda result: node.name in result.position


def by_edit(
    code: Code, node: NodeProto, message: str, edit: Edit, remedy: str = "", likely: bool = True
) -> Candidate:
    """A candidate whose counterfactual is its fix too, if there is a ``remedy`` to say so."""
    fix = Fix("respell", remedy, node.name, edit) if remedy else None
    return Candidate(code, node.name, message, edit, fix, likely)


def in_the_way(steps: Iterable[NodeProto], where: str, fix: Fix | None = None) -> list[Candidate]:
    """Steps that ORT does not look past."""
    return [
        Candidate("pattern", step.name, f"This {step.op_type} stands {where}.", bypass(step), fix)
        for step in steps
    ]


def reordering(nodes: Iterable[NodeProto], message: str, likely: bool = True) -> Candidate:
    names = [node.name for node in nodes]
    edit = swap(*names)
    fix = Fix("reorder", "Swap the operands", names[0], edit)
    return Candidate("operand_order", names[0], message, edit, fix, likely)


def not_a_vector(
    scope: Scope, node: NodeProto, tensor: str, width: int | None, role: str
) -> list[Candidate]:
    """A bias or scale that is not 1-D and as long as the last axis."""
    shape = scope.shape(tensor)
    if shape is not None and len(shape) == 1 and shape[0] == (width or shape[0]):
        return []
    size, fix = width or scope.width(tensor) or 8, None
    spread = scope.size(tensor) in (1, width) and all(n == 1 for n in (shape or ())[:-1])
    if spread and width and tensor in scope.stored:
        edit = repoint(
            node,
            list(node.input).index(tensor),
            lambda w: w.op("Expand", w.op("Reshape", tensor, w.constant([-1])), w.constant([size])),
        )
        fix = Fix("respell", f"Store the {role} as a vector", node.name, edit)
    message = f"The {role} is {show(shape)}, and ORT needs a vector as long as the last axis."
    return [Candidate("shape", node.name, message, suppose_shape(tensor, [size]), fix)]


def shape_fix(scope: Scope, *tensors: str) -> Fix | None:
    """For dimensions that are not provably equal: inference, if any are computed."""
    sizes = [size for tensor in tensors for size in scope.shape(tensor) or (None,)]
    if all(isinstance(size, int) for size in sizes):
        return None
    return FIX_SHAPES if all(map(scope.is_given, tensors)) else INFER_SHAPES
