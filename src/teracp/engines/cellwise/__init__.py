"""Engines for losses that are given cell by cell."""
