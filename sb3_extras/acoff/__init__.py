from sb3_extras.acoff._algorithm import ACOff
from sb3_extras.acoff.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["ACOff", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]
