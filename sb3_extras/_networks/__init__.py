"""Policies, layers and normalisers."""
