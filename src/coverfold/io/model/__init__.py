"""The parts of a model file: its archive, its table of records, and the writing and reading of values."""
