"""OUDDPG's policies: DelayedTD3's, with one critic. Saved models name this module."""

from sb3_extras._glossary import documented
from sb3_extras.delayed_td3 import policies

__all__ = ["CnnPolicy", "MlpPolicy", "MultiInputPolicy"]


@documented
class MlpPolicy(policies.MlpPolicy):
    """DelayedTD3's policy, with one critic by default."""

    _default_n_critics = 1


@documented
class CnnPolicy(policies.CnnPolicy):
    """`MlpPolicy` with a convolutional extractor, for frames of any size."""

    _default_n_critics = 1


@documented
class MultiInputPolicy(policies.MultiInputPolicy):
    """`MlpPolicy` with an extractor for Dict observations."""

    _default_n_critics = 1
