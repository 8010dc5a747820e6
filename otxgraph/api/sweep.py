"""``sweep`` and its result."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from otxgraph.analysis.sweep import SignChange, SweepResult
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress, silent
from otxgraph.common.rows import as_json
from otxgraph.model.forms import AnyModel, InMemory, as_sources
from otxgraph.report.exports.sweep import Columns, sweep_tables
from otxgraph.report.frames import DataFrame, frame
from otxgraph.workflows.sweep import run as workflow
from otxgraph.workflows.sweep.plan import Objects, plan_for


@dataclass(frozen=True)
class Sweep:
    """Times are microseconds per inference, and a gain is time that optimization saves.

    Attributes:
        resumed: The number of cells that an earlier run had saved.
    """

    resumed: int
    _result: SweepResult = field(repr=False)

    @property
    def table(self) -> DataFrame:
        """One row per cell and kind of rewrite, and its total and remainder; or its error."""
        return _frame(self.rows())

    @property
    def cells(self) -> DataFrame:
        """One row per cell."""
        return _frame(sweep_tables(self._result).cells)

    @property
    def sign_changes(self) -> DataFrame:
        """One row wherever a rewrite turns from faster to slower, or back, along an axis."""
        return frame(self._result.sign_changes, SignChange)

    @property
    def warnings(self) -> list[str]:
        """What to know before relying on the result."""
        return list(self._result.warnings)

    def rows(self) -> list[dict[str, Any]]:
        """:attr:`table`, as plain records."""
        return sweep_tables(self._result).rows

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return dict(as_json(sweep_tables(self._result)))


def _frame(records: list[Columns]) -> DataFrame:
    import pandas as pd

    table = pd.DataFrame(records)
    counts = [
        n for n in table.columns if n.startswith("dim_") or n in ("threads", "sites", "cores")
    ]
    times = [name for name in table.columns if name.endswith("_us")]
    return table.astype(dict.fromkeys(counts, "Int64") | dict.fromkeys(times, "float64"))


def sweep(
    models: AnyModel | Sequence[AnyModel] = (),
    *,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    threads: int | Sequence[int] | None = None,
    providers: str | Sequence[str] | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Sweep:
    """Measure each rewrite's gain in every combination of the swept values.

    Args:
        models: Models, and at most one ``.toml`` file. Arguments take the place of its settings.
        dims: Sizes of symbolic dimensions. A model is swept over those that it has.
        threads: Numbers of intra-op threads.
        providers: Execution providers.
        executor: Runs the cells, which carry their files with them. It is not shut down.
        scheduler: The address of a dask.distributed scheduler, in place of ``executor``.
        output_dir: Where each cell is saved as it ends, and then the page and the table. Cells
            that are already there are not measured again, unless they failed.
        progress: Called with the current stage and the fraction done.
        **settings: For every cell, as for :func:`otxgraph.explain`: ``shapes``, ``inputs`` (a
            file), ``seed``, ``budget``, ``device_id``, ``provider_options``, ``python``,
            ``custom_ops``, ``timeout``, and the deployed session.

    Raises:
        OtxgraphError: An argument or the file is unusable. A cell that fails is only recorded.
    """
    sources = as_sources(models)
    in_memory = {str(model): model for model in sources if isinstance(model, InMemory)}
    session = settings.pop("session_options", None) or None
    plan = plan_for(sources, {"dims": dims, "threads": threads, "providers": providers} | settings)
    result = workflow.sweep(
        plan, Objects(in_memory, session), executor, scheduler, output_dir, progress
    )
    return Sweep(result.resumed, result)
