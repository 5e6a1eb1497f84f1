"""Which inputs are real. docs/discoveries.md has the method."""
