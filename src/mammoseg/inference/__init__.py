"""Model directories, and running their networks with ONNX Runtime."""
