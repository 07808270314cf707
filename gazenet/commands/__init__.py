"""One module per command. Each takes a resolved config."""
