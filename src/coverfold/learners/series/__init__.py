"""A penalised series of products of waves, with penalties learnt from the data."""
