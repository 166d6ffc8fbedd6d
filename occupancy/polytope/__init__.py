"""Occupancy polytopes, regularisers, and the FTRL problem that joins them."""
