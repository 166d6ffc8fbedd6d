"""Budgets on any polytope: an engine without them follows the loss plus prices times costs, and the prices move."""
