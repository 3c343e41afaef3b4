"""Users' frames and arrays turned into checked arrays."""
