"""What changed between two graphs: matching, rewrites and lineage."""
