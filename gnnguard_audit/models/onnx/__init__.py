"""ONNX files: reading one, running it in a child process, and exporting one."""
