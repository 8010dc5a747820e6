# TRANSITIONAL
from otxgraph.analysis.profiles import add_shapes, execution_of, pause_us, summarize

__all__ = ["add_shapes", "execution_of", "pause_us", "summarize"]
