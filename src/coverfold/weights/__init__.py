"""Weights over the training rows: cells, potential neighbours, forests, local polynomials."""
