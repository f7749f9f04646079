"""Engines for a complex Gaussian whose variances are linear in independent impulses."""
