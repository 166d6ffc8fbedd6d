"""Layered and stationary models, and planning on them."""
