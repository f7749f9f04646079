"""Distributions that know their own structure, and so their fast linear algebra."""
