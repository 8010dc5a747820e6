"""The limits that docs/limits.md states. Input past one is refused before the work starts.

Read them as ``limits.NAME`` where they are enforced, so that a test can lower one.
"""

_GIB = 2**30

# Nodes of a model, with those of its subgraphs, and of its functions once for each call.
NODES = 500_000
# If, Loop and Scan inside one another, functions inlined. Protobuf cannot read past about 31.
SUBGRAPH_DEPTH = 24
# Functions that call functions.
FUNCTION_DEPTH = 64
# One .onnx file. This is protobuf's limit; external data has none.
MODEL_FILE_BYTES = 2 * _GIB
# Dimensions of one stored tensor. This is NumPy's limit.
RANK = 64
# Dimensions, and elements of 1-D tensors, that nodes add to what they are given, over all tensors.
# The first RANK of each tensor are free.
SHAPE_ELEMENTS = 2_000_000
# The sparse tensors of a model together, at the dense size to which ORT expands them.
SPARSE_BYTES = 16 * _GIB

# All generated inputs of a model together.
GENERATED_INPUT_BYTES = 2 * _GIB
# The arrays of an --inputs file together, decompressed.
GIVEN_INPUT_BYTES = 8 * _GIB

# One trace file, and the same again after decompression.
TRACE_BYTES = 4 * _GIB
# Likewise, one that is read whole: any but an ORT profile as ORT wrote it, and a database.
WHOLE_TRACE_BYTES = 1 * _GIB
# The launches, calls and ranges in one database of Nsight Systems.
NSYS_EVENTS = 20_000_000
# One capture, and the same again after decompression.
CAPTURE_BYTES = 1 * _GIB
# A baseline, a sweep's TOML file or a browser's run configuration.
SETTINGS_BYTES = 64 * 2**20

# The fresh processes of one benchmark, whatever its budget.
REPLICATES = 200
# The cells of one sweep.
SWEEP_CELLS = 10_000
