"""Blocks that update one site each, composed in one sweep."""
