from sb3_extras._networks.normalizer import (
    NormalizedExtractor,
    ObservationNormalizer,
    RunningMoments,
)

__all__ = ["NormalizedExtractor", "ObservationNormalizer", "RunningMoments"]
