# ACOff's strong preset on the envs of the suite `strong`, for three times the steps.
seeds: [43, 44, 45]
steps: 300000
algorithms: [acoff_strong]
evaluations: 25  # The twelfth is just short of 100,000 steps.
episodes: 5
final_episodes: 10

variants:
  acoff_strong: {algorithm: acoff, zoo: false, settings: {preset: strong}}

envs:
  HalfCheetah-v4:
  Hopper-v4:
  Walker2d-v4:
  Ant-v4:
  # The values for smaller bodies were chosen with seeds 40-42 known. These were fixed before.
  Humanoid-v4: {seeds: [40, 41, 42]}
