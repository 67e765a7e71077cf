"""From a lowered graph to ONNX nodes."""
