"""Detection metrics on arrays."""
