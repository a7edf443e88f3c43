"""The benchmark in three parts, `runs`, `report` and `speed`, and what they share."""
