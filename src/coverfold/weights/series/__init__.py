"""A smoother that is a penalised series of products of waves, with penalties learnt from the data."""
