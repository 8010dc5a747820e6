"""ORT in the caller's own process, for code that hands live sessions to the user."""

import dataclasses
import os
from functools import cached_property
from typing import Any

from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.runtime.client import Worker, brief
from otxgraph.runtime.specs import SessionSpec


class LocalWorker(Worker):
    """Answers a worker's requests without a process, so that providers are chosen the same way."""

    @cached_property
    def _server(self) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            from otxgraph.runtime.worker.server import Server
        except ImportError as error:
            raise OtxgraphError(
                f"ONNX Runtime cannot be loaded ({error}). Run `otxgraph doctor`."
            ) from error
        return Server()

    @property
    def description(self) -> dict[str, Any]:
        return dict(self._server.describe())

    def call(self, method: str, **arguments: Any) -> Any:
        plain = {
            name: dataclasses.asdict(value) if isinstance(value, SessionSpec) else value
            for name, value in arguments.items()
        }
        request = getattr(self._server, method)
        try:
            return request(**plain)
        except Exception as error:  # ORT's exception classes share no base.
            raise WorkerError(brief(str(error))) from error

    def log(self) -> str:
        """ORT's log goes straight to this process's standard error."""
        return ""

    def session(self, spec: SessionSpec) -> Any:
        """A live InferenceSession. Choose a provider first, which imports ORT in the right way."""
        from otxgraph.runtime.worker import sessions

        try:
            return sessions.create(dataclasses.asdict(spec))
        except Exception as error:
            raise WorkerError(brief(str(error))) from error
