"""Prediction sets, and what is read from them: volumes, ranges, pieces, draws and exports."""
