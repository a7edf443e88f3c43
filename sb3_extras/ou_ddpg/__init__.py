from sb3_extras.ou_ddpg._algorithm import OUDDPG
from sb3_extras.ou_ddpg.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["OUDDPG", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]
