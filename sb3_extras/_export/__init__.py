"""Export to ONNX. Nothing here imports an ONNX package before it is called."""
