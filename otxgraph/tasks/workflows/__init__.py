"""The jobs of an :class:`otxgraph.Model` and its dataset."""
