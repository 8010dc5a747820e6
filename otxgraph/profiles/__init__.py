"""Readers of recordings. None of them needs ONNX Runtime."""
