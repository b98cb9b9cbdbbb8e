"""The built-in architectures: PyG's stock models, with a readout for each level."""
