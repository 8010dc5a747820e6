"""The process in which ONNX Runtime runs.

It may run under another Python (``--python``) where otxgraph is not installed, so it imports
only itself, the standard library, numpy and onnxruntime, and cupti-python where that exists.
"""
