"""From slides and cell images to feature files."""
