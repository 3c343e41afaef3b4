"""Prediction sets with finite-sample coverage."""
