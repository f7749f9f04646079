"""`separate`: with known filters, and blind."""
