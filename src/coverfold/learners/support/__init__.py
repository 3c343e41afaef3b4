"""Where a table's rows lie, and which of its columns matter."""
