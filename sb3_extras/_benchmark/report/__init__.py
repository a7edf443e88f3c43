"""`sb3-extras report`: tables and pictures from stored results."""
