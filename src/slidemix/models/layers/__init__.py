"""Parts that aggregators share."""
