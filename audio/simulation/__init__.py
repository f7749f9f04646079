"""Random voices, noises, rooms and mixtures of them, to train on."""
