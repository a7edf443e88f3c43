"""Model files, checkpoints and the one atomic write."""
