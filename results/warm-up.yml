# TD3 and SAC with a warm-up of 1,000 steps, where `standard` has the zoo's 10,000.
seeds: 5
steps: 50000
algorithms: [td3, sac]
episodes: 5
final_episodes: 10

envs:
  HalfCheetah-v4: &short
    settings:
      sac: {learning_starts: 1000}
      td3: {learning_starts: 1000}
  Hopper-v4: *short
