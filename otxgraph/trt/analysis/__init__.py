"""TensorRT engines: where their layers came from, and how two of them differ."""
