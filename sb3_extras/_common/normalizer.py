from sb3_extras._networks.migrations import NormalizedExtractor
from sb3_extras._networks.normalizer import ObservationNormalizer, RunningMoments

__all__ = ["NormalizedExtractor", "ObservationNormalizer", "RunningMoments"]
