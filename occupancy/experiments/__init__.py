"""Running learners in environments, and what comes of it."""
