"""Solvers for the FTRL step."""
