"""Best policies and best models for a linear loss."""
