"""Errors that are the user's to fix. Anything else that escapes is a bug in otxgraph."""

from typing import Literal


class OtxgraphError(Exception):
    """Bad input or usage. The message names the cause and the remedy."""


class WorkerError(OtxgraphError):
    """ONNX Runtime raised an error, crashed or hung in the worker process.

    Attributes:
        kind: ``error``, ``crash`` or ``hang``. After the last two the worker is gone.
        stage: Whether a session was being created or run.
    """

    def __init__(self, message: str, kind: str = "error") -> None:
        super().__init__(message)
        self.kind = kind
        self.stage: Literal["create", "run"] = "create"


class MachineError(OtxgraphError):
    """The machine let the job down, as a full disk does. Never a finding about ORT or a model."""


class KilledError(MachineError):
    """Something else ended the worker: most often the system, for lack of memory."""


class CompiledGraphError(OtxgraphError):
    """The provider compiles nodes, so ORT cannot save its graph. Partitions can be reported."""
