"""The learner that trains an aggregator by gradient descent."""
