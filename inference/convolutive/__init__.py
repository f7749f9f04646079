"""Engines for sources that are heard through filters."""
