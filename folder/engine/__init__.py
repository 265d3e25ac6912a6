"""The rewrite engine: patterns, the builder, the one class that edits graphs, and the driver."""
