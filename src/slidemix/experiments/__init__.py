"""From a study and a learner to a run: folds, tuning, comparisons, and new cases."""
