"""How good the predictions are, how sure that figure is, and what else could explain it."""
