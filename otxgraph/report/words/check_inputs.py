"""What ``check`` says of the inputs that it tried besides the first, and of those it could not."""

from collections.abc import Iterator, Sequence

from otxgraph.analysis.check.rows import Branch, CheckResult
from otxgraph.report.text import listed, shape
from otxgraph.report.words.check import symptom

_LISTED = 3


def never_ran(branches: Sequence[Branch]) -> str:
    names = [f"the {b.branch.replace('_', ' ')} of If '{b.node}'" for b in branches]
    return (
        f"No input that was tried ran {listed(names, _LISTED)}, so nothing there was checked. "
        "Give inputs that go there with --inputs."
    )


def one_size_only(sizes: str, problem: str) -> str:
    return f"The model was not checked with {sizes}, though its inputs allow that: {problem}"


def fault_elsewhere(found: CheckResult) -> str:
    """For a fault on inputs that replace some that the user gave."""
    cause = "".join(f" {line}" for line in stale_lines(found))
    if found.culprits and not cause:
        cause = f" Disabling {' and '.join(found.culprits)} repairs it."
    return (
        f"The verdict holds for what you gave, but not with {found.found_with}: at level "
        f"{found.first_level}, {symptom(found.first_faulty)}.{cause} Run check with that for more."
    )


def rounding_elsewhere(found: CheckResult) -> str:
    return (
        f"With {found.found_with}, {symptom(found.first_faulty)}. No rewrite is out of tolerance "
        "by itself there: the model amplifies their rounding."
    )


def only_rounding(found: CheckResult) -> str:
    return (
        f"At level {found.first_level}, {symptom(found.first_faulty)}. That counts as a match: it "
        "is small on the whole, and was traced to rounding that the model amplifies. "
        "To count it as a fault, set --rtol or --atol."
    )


def also_tried(result: CheckResult) -> str | None:
    passed = [each.change for each in result.other_inputs if not each.faulty]
    if not passed or result.first_level:
        return None
    return f"Level {result.levels[-1].level} also matches with {'; and with '.join(passed)}."


def stale_lines(result: CheckResult) -> Iterator[str]:
    if not result.stale_shapes:
        return
    first, *rest = result.stale_shapes
    where = "output shape" if first.output else "value_info"
    more = f" So are those of {listed([each.tensor for each in rest], _LISTED)}." if rest else ""
    yield (
        f"Cause: the model's {where} for {first.tensor} is stale. It says {shape(first.declared)}, "
        f"the tensor is {shape(first.actual)}, and ORT optimizes for what it says.{more}"
    )
    how = "" if first.output else ", as with `del model.graph.value_info[:]`"
    yield (
        f"Delete or correct the stale shapes{how}. Without them, the outputs matched with every "
        "optimizer on."
    )
