"""OUDDPG's policies: DelayedTD3's, with one critic. Saved models name this module."""

from sb3_extras.delayed_td3 import policies

__all__ = ["CnnPolicy", "MlpPolicy", "MultiInputPolicy"]


class MlpPolicy(policies.MlpPolicy):
    _default_n_critics = 1


class CnnPolicy(policies.CnnPolicy):
    _default_n_critics = 1


class MultiInputPolicy(policies.MultiInputPolicy):
    _default_n_critics = 1
