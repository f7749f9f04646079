"""`denoise`: its recipes, its first guess, and the priors on speech."""
