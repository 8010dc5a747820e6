"""What to run on, as the user asks for it and as the worker is told."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from otxgraph.capture.records import CPU
from otxgraph.capture.session import SessionSettings
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.runtime.machine import thread_limit

DEFAULT_TIMEOUT_S = 300.0


@dataclass(frozen=True)
class RunOptions:
    """The flags that choose an ORT build, a device and the deployed session.

    Attributes:
        warnings: What the user should know about these options.
    """

    provider: str = "auto"
    device_id: int = 0
    provider_options: Mapping[str, str] = field(default_factory=dict)
    threads: int | None = None
    python: str | None = None
    timeout: float = DEFAULT_TIMEOUT_S
    custom_ops: Sequence[StrPath] = ()
    session: SessionSettings = field(default_factory=SessionSettings)
    warnings: Sequence[str] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        if self.threads is not None and not 1 <= self.threads <= 4096:
            raise OtxgraphError(f"--threads {self.threads}: must be from 1 to 4096.")
        if self.device_id < 0:
            raise OtxgraphError(f"--device-id {self.device_id}: must be 0 or more.")
        if not 0 < self.timeout < 1e6:
            raise OtxgraphError(f"--timeout {self.timeout}: must be a number of seconds above 0.")


@dataclass(frozen=True)
class SessionSpec:
    """One InferenceSession.

    Attributes:
        graph_only: Log which transformers fire, and skip packing weights for a run.
        verbose: Log all that ORT can.
        traced: End its profile with some runs under CUPTI.
        config: Session configuration entries.
        custom_ops: Shared libraries to register.
        deployed: The user's own settings. ``disabled`` and ``config`` add to them, and ``level``
            replaces theirs.
        plugin_device: Which of its devices a plugin provider runs on.
    """

    path: str
    data_folder: str | None = None
    level: str = "disable"
    disabled: tuple[str, ...] = ()
    provider: str = CPU
    provider_options: dict[str, str] = field(default_factory=dict)
    threads: int | None = None
    graph_only: bool = False
    save_to: str | None = None
    profile_prefix: str | None = None
    traced: bool = False
    config: dict[str, str] = field(default_factory=dict)
    custom_ops: tuple[str, ...] = ()
    deployed: SessionSettings = field(default_factory=SessionSettings)
    plugin_device: int = 0
    verbose: bool = False

    @property
    def settings(self) -> SessionSettings:
        """All that a user must set to get this session, apart from its provider and threads."""
        deployed = self.deployed
        return msgspec.structs.replace(
            deployed,
            level=self.level,
            without=list(dict.fromkeys([*deployed.without, *self.disabled])),
            config=deployed.config | self.config,
        )

    def for_worker(self) -> dict[str, Any]:
        """Its fields as plain values, with the deployed settings worked into them."""
        settings, fields = self.settings, dict(vars(self))
        del fields["deployed"]
        return fields | {
            "threads": self.threads or thread_limit(),
            "disabled": settings.without,
            "config": settings.config,
            "fixed_dims": settings.fixed_dims,
            "provider_libraries": settings.provider_libraries,
            "attributes": settings.changed_attributes(),
        }
