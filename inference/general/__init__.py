"""Engines that serve any model, through nothing but its density."""
