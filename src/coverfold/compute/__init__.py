"""Array types, compiled kernels and threads: what every other layer runs on."""
