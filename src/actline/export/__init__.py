"""Models as ONNX files, for runtimes without PyTorch."""
