"""What can be read off any prediction set: its ranges, pieces, samples, outline and table."""
