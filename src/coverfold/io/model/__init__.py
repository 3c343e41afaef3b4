"""The parts of a model file: its archive, its table of classes, and the writing and reading of values."""
