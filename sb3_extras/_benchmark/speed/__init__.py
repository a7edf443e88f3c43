"""`sb3-extras benchmark speed`: steps per second, beside stock and other libraries."""
