"""ORT in the caller's own process, for code that hands live sessions to the user."""

import os
from functools import cached_property
from typing import Any

from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.runtime.client import Description, Worker, brief
from otxgraph.runtime.worker_session import WorkerSession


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
    def description(self) -> Description:
        return Description(**self._server.describe())

    def _answer(self, method: str, arguments: dict[str, Any]) -> Any:
        request = getattr(self._server, method)
        try:
            return request(**arguments)
        except Exception as error:  # ORT's exception classes share no base.
            raise WorkerError(brief(str(error))) from error

    def inference_session(self, session: WorkerSession) -> Any:
        """ORT's own object behind a session of this worker."""
        return self._server.opened[session.key].session

    def kill(self) -> None:
        """Drop every session."""
        for key in self.feeds:
            self._server.close_session(key)
        self.feeds.clear()

    def log(self) -> str:
        """ORT's log goes straight to this process's standard error."""
        return ""
