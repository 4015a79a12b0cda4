"""Evidence for the user: replays of their own logs, and trials on a live model."""
