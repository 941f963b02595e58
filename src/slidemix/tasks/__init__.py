"""What is predicted. A task owns its loss, its outputs and its metrics."""
