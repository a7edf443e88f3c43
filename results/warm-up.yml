# TD3 with the zoo's own warm-up of 10,000 steps, which `standard` cuts to 1,000. In a report with
# `--include results/standard`, these runs take the place of TD3's.
seeds: 5
steps: 50000
algorithms: [td3]
episodes: 5
final_episodes: 10

envs:
  HalfCheetah-v4: {}
  Hopper-v4: {}
