"""What ``explain A B`` adds to a result."""

from typing import Literal

from otxgraph.analysis.rows import EnvironmentRow, InputRow
from otxgraph.capture.pair import Overflow, Precision, TensorMatch
from otxgraph.common.rows import Row


class LayerRow(Row, frozen=True):
    """A layer to keep in float32. Its figures take the layers' errors to add up.

    Attributes:
        rewrite: Its index among the rewrites.
        nodes: Its names in A's file.
        error_share: Its share of the power of the outputs' error.
        recovered_db: What keeping it alone adds to the outputs' SQNR. None if it leaves no error.
        given_up_us: What it gained. Negative if it is faster in float32.
        output_sqnr_db: With it and all layers before it kept, and ``all_given_up_us`` likewise.
    """

    rewrite: int
    scope: str
    nodes: list[str]
    error_share: float
    recovered_db: float | None
    given_up_us: float | None
    output_sqnr_db: float | None
    all_given_up_us: float | None


class PairRow(Row, frozen=True):
    """Side B, and how it was matched with A. The fields of a capture's ``Pair`` mean the same.

    Attributes:
        unmatched_before_us: A's time in sites that compute no matched tensor, and B's likewise.
        keep_in_float32: For a less precise B, the best trade first.
        argument: The argument of ORT's tool that takes ``nodes_to_keep``.
        nodes_to_keep: Of the first layers, which together halve the error or overflow.
    """

    environment: EnvironmentRow
    inputs: list[InputRow]
    generated_inputs: bool
    problem: str | None
    weights_differ: bool
    matches: list[TensorMatch]
    unmatched_before_us: float | None
    unmatched_after_us: float | None
    output_sqnr_db: float | None
    precision: Precision | None
    overflow: Overflow | None
    keep_in_float32: list[LayerRow]
    unweighed: int
    argument: Literal["nodes_to_exclude", "node_block_list"] | None
    nodes_to_keep: list[str]
