"""Skerry against OpenVINO GenAI and ONNX Runtime GenAI, which run in another environment."""
