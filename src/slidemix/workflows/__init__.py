"""One module per command: the public functions. Modules that start with `_` hold the steps they share."""
