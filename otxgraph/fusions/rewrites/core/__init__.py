"""What the rewrites share: reading a graph with its open sizes, and writing a replacement."""
