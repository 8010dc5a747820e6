"""The ONNX model of a browser run: its inputs, native ORT's outputs, and the copy to serve."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from otxgraph.analysis.outputs import compare_outputs
from otxgraph.browser.server import Server
from otxgraph.browser.specs import Spec, ort_model
from otxgraph.capture.records import OutputDifference
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.model.prepare import prepare
from otxgraph.runtime.inputs.feed import Feed, InputOptions
from otxgraph.runtime.probe import probe_feed
from otxgraph.runtime.runner import ModelRunner
from otxgraph.workflows.outputs import does_not_run, feed_for, run_outputs


@dataclass(frozen=True)
class Subject:
    """``native`` holds the outputs at ``disable``, or is None if they vary from run to run."""

    runner: ModelRunner
    feed: Feed
    native: dict[str, Any] | None
    served: Path
    model: Spec
    probe: Spec

    def compare(
        self, level: str, outputs: dict[str, Any], baseline: dict[str, Any] | None = None
    ) -> list[OutputDifference] | None:
        """Against native ORT's outputs, unless given others."""
        if self.native is None:
            return None
        wanted = {name: v for name, v in (baseline or self.native).items() if name in outputs}
        return compare_outputs(level, wanted, outputs, self.runner.model.graph)

    def for_webgl(self, server: Server, warnings: list[str]) -> Spec:
        """WebGL takes no symbolic dimension, so it gets a copy with the sizes that are fed."""
        if self.model["options"]:
            raise OtxgraphError("WebGL cannot read external data. Save the model as one file")
        graph = self.runner.model.graph
        loose = {
            f.name: f.shape for f in self.feed.inputs if graph.tensors[f.name].shape != f.shape
        }
        if not loose:
            return self.model
        proto = onnx.ModelProto.FromString(self.served.read_bytes())
        for value in proto.graph.input:
            if value.name in loose:
                element = value.type.tensor_type.elem_type
                value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, loose[value.name]))
        warnings.append(
            "This backend refuses symbolic dimensions, so it ran a copy with fixed input shapes. "
            "Export the model that way to use it."
        )
        (url,) = server.publish({"model.onnx": proto.SerializeToString()})
        return self.model | {"model": url}


def load_subject(runner: ModelRunner, server: Server, wanted: InputOptions) -> Subject:
    """Raises OtxgraphError unless the model runs natively."""
    try:
        runner.optimize("disable")
    except WorkerError as error:
        raise runner.cannot_load(error) from error
    feed = feed_for(runner, wanted)
    try:
        native, again = run_outputs(runner, "disable", feed, 2)
    except WorkerError as error:
        raise does_not_run(runner, feed, error) from error
    steady = all(each.same for each in compare_outputs("", native, again, runner.model.graph))
    if not steady:
        runner.warnings.append("Outputs were not compared: they vary from run to run.")
    # The browser gets the weights where the file has them, and the same names for its nodes.
    (runner.folder / "web").mkdir()
    served = prepare(runner.model.label, runner.folder / "web", move_weights=False)
    external = {
        span.file.relative_to(served.data_folder).as_posix(): span.file
        for span in served.places.values()
        if served.data_folder
    }
    return Subject(
        runner,
        feed,
        native if steady else None,
        served.path,
        ort_model(server, served.path, external, feed.values),
        ort_model(server, runner.probe, {}, probe_feed()),
    )
