"""TensorRT engines in words, as SVG and as a page."""
