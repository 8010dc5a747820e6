"""Finding, reading and preparing ONNX models. The only code that touches protobuf."""
