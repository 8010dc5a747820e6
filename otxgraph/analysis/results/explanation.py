"""TRANSITIONAL: stands for ``api.explain.Explanation`` in the layers below it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    Explanation: Any
else:

    class Explanation:
        @classmethod
        def of(cls, capture):
            return __import__("otxgraph").Explanation.of(capture)
