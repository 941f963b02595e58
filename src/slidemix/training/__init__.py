"""Fitting one model: the recipe, the loop, and the linear baseline."""
