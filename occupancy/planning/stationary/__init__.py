"""Exact planning without a horizon, by policy iteration."""
