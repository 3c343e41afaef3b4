"""Densities from the members of an ensemble, which are biased, too close together, or far apart."""
