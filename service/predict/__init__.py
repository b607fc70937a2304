"""Predictions from memory: the model cache, the one prediction path, and the inference protocol's tensors."""
