"""From a table and feature files to cases, targets and folds."""
