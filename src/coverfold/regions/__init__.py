"""Joint Gaussian confidence regions for the mean."""
