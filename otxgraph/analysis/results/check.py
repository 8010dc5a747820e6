# TRANSITIONAL
from otxgraph.analysis.check.rows import ReproducerRow
from otxgraph.analysis.check.rows import Workaround as Workaround

Reproducer = ReproducerRow
