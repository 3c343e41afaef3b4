"""Potential nearest neighbours."""
