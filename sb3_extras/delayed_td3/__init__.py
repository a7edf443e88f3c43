from sb3_extras.delayed_td3._algorithm import DelayedTD3
from sb3_extras.delayed_td3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["CnnPolicy", "DelayedTD3", "MlpPolicy", "MultiInputPolicy"]
