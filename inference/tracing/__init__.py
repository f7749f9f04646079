"""How a model function becomes a value that can be read, compiled and kept."""
