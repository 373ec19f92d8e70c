"""The second way to run a model: ONNX Runtime runs a folder's own graph."""
