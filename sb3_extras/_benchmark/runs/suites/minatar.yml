# PERDQN's zoo entry for MinAtar. It needs the `minatar` extra. What is compared with published DQN
# is the return while training, so evaluations are few.
seeds: 3
steps: 1000000
algorithms: [per_dqn_strong]
evaluations: 8
episodes: 3
final_episodes: 5

variants:
  per_dqn_strong:
    algorithm: per_dqn
    zoo: false
    settings: {policy: CnnPolicy, preset: strong, learning_rate: lin_1e-3, gamma: 0.97, n_steps: 1}

envs:
  MinAtar/Asterix-v0:
  MinAtar/Breakout-v0:
  MinAtar/Freeway-v0:
  MinAtar/Seaquest-v0:
  MinAtar/SpaceInvaders-v0:
