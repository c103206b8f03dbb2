"""From a trained network to a model directory: ONNX export, the model card and diagnostics."""
