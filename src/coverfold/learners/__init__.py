"""What is learnt from rows: trees, networks, kernels, series and neighbours."""
