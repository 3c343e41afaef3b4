"""Densities on manifolds: kernel sums and mixtures."""
