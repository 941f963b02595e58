"""From a table to patients and folds."""
