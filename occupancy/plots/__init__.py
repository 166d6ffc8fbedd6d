"""Pictures of regret, and of a policy or an occupancy over its model. Matplotlib loads on first use."""
