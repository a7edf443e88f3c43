# For a cluster. This suite has not been run.
seeds: 10
steps: 1000000
algorithms: [td3, sac, tqc, delayed_td3, acoff]
evaluations: 50
final_episodes: 30

envs:
  HalfCheetah-v4:
  Hopper-v4:
  Walker2d-v4:
  Ant-v4:
  Humanoid-v4:
