"""Clusters of tiles or cells over a whole cohort, found without labels or a model."""
