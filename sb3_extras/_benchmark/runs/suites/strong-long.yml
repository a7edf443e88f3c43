# The suite `strong` with three times the steps, for ACOff.
seeds: 3
steps: 300000
algorithms: [acoff_strong]
evaluations: 15
episodes: 5
final_episodes: 10

variants:
  acoff_strong: {algorithm: acoff, zoo: false, settings: {preset: strong}}

envs:
  HalfCheetah-v4:
  Hopper-v4:
  Walker2d-v4:
  Ant-v4:
  Humanoid-v4:
