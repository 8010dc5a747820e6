"""Two executed graphs of any origin: which tensors both compute, and what differs between those."""
