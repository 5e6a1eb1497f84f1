"""Which inputs act together."""
