"""Kernel densities of responses."""
