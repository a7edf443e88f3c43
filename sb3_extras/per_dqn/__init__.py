from sb3_extras.per_dqn._algorithm import PERDQN
from sb3_extras.per_dqn.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["PERDQN", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]
