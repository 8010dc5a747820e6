"""The ONNX model of a browser run: its inputs, native ORT's outputs, and the copy to serve."""

from functools import partial

import msgspec
import onnx

from otxgraph.analysis.determinism import run_baseline
from otxgraph.analysis.outputs import DEFAULT, OTHER_BUILD, compare_outputs
from otxgraph.browser.rows import OutputsRow
from otxgraph.browser.server import Server
from otxgraph.browser.specs import OrtModel, ort_model
from otxgraph.capture.records import OutputDifference
from otxgraph.common.errors import OtxgraphError
from otxgraph.model.prepare import prepare_inline
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.probe import probe_feed
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.session import Values


class ModelUnderTest:
    """Runs the model natively and serves it. Raises OtxgraphError if it does not run.

    Attributes:
        native: The outputs at ``disable``, or None if they vary from run to run.
    """

    def __init__(self, runner: ModelRunner, server: Server, wanted: InputOptions) -> None:
        runner.working_levels(runner.optimize, levels=["disable"])
        self.runner, self._server, self.feed = runner, server, feed_for(runner, wanted)
        native = run_baseline(runner.model.graph, partial(runner.reference_outputs, self.feed))
        self.native = native.outputs if native.deterministic else None
        if self.native is None:
            runner.warnings.append("Outputs were not compared: they vary from run to run.")
        # The browser gets the weights where the file has them, and the same names for its nodes.
        (runner.folder / "web").mkdir()
        self._served = served = prepare_inline(runner.model, runner.folder / "web")
        external = {
            span.file.relative_to(served.data_folder).as_posix(): span.file
            for span in served.places.values()
            if served.data_folder
        }
        self.model = ort_model(server, served.path, external, self.feed.values)
        self.probe = ort_model(server, runner.probe, {}, probe_feed())

    def compare(
        self, level: str, outputs: Values, baseline: Values | None = None
    ) -> list[OutputDifference]:
        """Against native ORT's outputs, unless given others. Empty if they vary."""
        if self.native is None:
            return []
        wanted = {name: v for name, v in (baseline or self.native).items() if name in outputs}
        graph = self.runner.model.graph
        return compare_outputs(level, wanted, outputs, graph, DEFAULT if baseline else OTHER_BUILD)

    def check(self, level: str, outputs: Values) -> OutputsRow | None:
        """The same against native ORT's, in one row."""
        differences = self.compare(level, outputs)
        errors = [found.max_abs for found in differences if found.max_abs is not None]
        largest = max(errors, default=None)
        if wrong := next((found for found in differences if not found.same), None):
            return OutputsRow("differs", largest, f"{wrong.output}, {wrong.detail}")
        return OutputsRow("same", largest, None) if differences else None

    def for_webgl(self, warnings: list[str]) -> OrtModel:
        """WebGL takes no symbolic dimension, so it gets a copy with the sizes that are fed."""
        if self.model.external_data:
            raise OtxgraphError("WebGL cannot read external data. Save the model as one file")
        graph = self.runner.model.graph
        loose = {
            f.name: f.shape for f in self.feed.inputs if graph.tensors[f.name].shape != f.shape
        }
        if not loose:
            return self.model
        proto = onnx.ModelProto.FromString(self._served.path.read_bytes())
        for value in proto.graph.input:
            if value.name in loose:
                element = value.type.tensor_type.elem_type
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, loose[value.name]))
        warnings.append(
            "This backend refuses symbolic dimensions, so it ran a copy with fixed input shapes. "
            "Export the model that way to use it."
        )
        (url,) = self._server.publish({"model.onnx": proto.SerializeToString()})
        return msgspec.structs.replace(self.model, url=url)
