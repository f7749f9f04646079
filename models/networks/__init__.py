"""Networks that are parts of models."""
