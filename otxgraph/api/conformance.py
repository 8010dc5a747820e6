"""``conformance`` and its result."""

from otxgraph.analysis.results.conformance import Conformance as Conformance
from otxgraph.workflows.conformance import conformance as conformance
