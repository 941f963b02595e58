"""The run folder: saving, loading and predicting."""
