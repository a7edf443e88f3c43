# TD3 and SAC with the zoo's own warm-up of 10,000 steps.
seeds: 5
steps: 50000
algorithms: [td3, sac]
episodes: 5
final_episodes: 10

envs:
  HalfCheetah-v4: {}
  Hopper-v4: {}
