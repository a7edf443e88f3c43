"""`sb3-extras benchmark`: reads a suite, and trains its runs."""
