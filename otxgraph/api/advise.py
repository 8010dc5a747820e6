"""``advise`` and its result."""

from otxgraph.analysis.results.advice import Advice as Advice
from otxgraph.workflows.advise.run import advise as advise
