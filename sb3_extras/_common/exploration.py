from sb3_extras._acting.exploration import CorrelatedNoise

__all__ = ["CorrelatedNoise"]
