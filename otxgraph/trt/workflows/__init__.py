"""The ``trt`` commands."""
