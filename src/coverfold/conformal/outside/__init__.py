"""Rows outside the data: how they are noticed, and how their sets grow."""
