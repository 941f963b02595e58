"""Torch modules from bags of features to logits. No files, and no labels in `forward`."""
