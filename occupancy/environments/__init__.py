"""Noise laws, environments, the catalogue, and converters from other libraries."""
