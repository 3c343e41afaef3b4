"""The conditional density that a forest and a network learn together."""
