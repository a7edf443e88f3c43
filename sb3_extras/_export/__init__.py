"""Export to ONNX and C. Nothing here imports an ONNX package before it is called."""
