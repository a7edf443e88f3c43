"""Our algorithms in the RL Zoo. The zoo itself is imported only by `register`."""

from sb3_extras.zoo._registration import register

__all__ = ["register"]
