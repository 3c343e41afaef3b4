"""Sets around predictions that another model made."""
