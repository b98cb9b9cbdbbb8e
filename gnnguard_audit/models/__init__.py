"""PyTorch modules and ONNX files behind one interface: queries in, answers out."""
