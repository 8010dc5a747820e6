"""The rows of ``doctor``."""

from typing import Literal

from otxgraph.common.rows import SCHEMA, Row


class DoctorCheck(Row, frozen=True):
    """One part of the installation. ``absent`` is for one that is optional and not here."""

    name: str
    status: Literal["ok", "absent", "problem"]
    detail: str


class DoctorResult(Row, frozen=True, kw_only=True):
    schema: int = SCHEMA
    checks: list[DoctorCheck]
