"""From scores to p-values and thresholds: the rank rule, splits, strata, groups and ratios."""
