"""Collecting, exploration noise and envs."""
