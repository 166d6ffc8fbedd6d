"""Learners and their parts. Nothing here can see an environment's true means."""
