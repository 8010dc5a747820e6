"""Writing a rewrite's replacement into a model."""

from otxgraph.model.editable import Writer

Builder = Writer
