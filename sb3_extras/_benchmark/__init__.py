"""The benchmark behind `sb3-extras benchmark` and `sb3-extras report`."""
