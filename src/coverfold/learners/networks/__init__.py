"""Small networks whose outputs are mixtures."""
