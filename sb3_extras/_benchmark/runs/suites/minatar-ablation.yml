# What priorities and action repeat are each worth, with the setting of `minatar`.
seeds: [3, 4, 5]
evaluations: 4
episodes: 3
final_episodes: 5

variants:
  per_dqn_strong: &strong
    algorithm: per_dqn
    zoo: false
    settings: &settings
      {policy: CnnPolicy, preset: strong, learning_rate: lin_1e-3, gamma: 0.97, n_steps: 1}
  uniform_replay: {<<: *strong, settings: {<<: *settings, prioritized_replay: false}}
  repeat_2: {<<: *strong, settings: {<<: *settings, action_repeat: 2}}

envs:
  MinAtar/Breakout-v0:
    steps: 100000
    algorithms: [per_dqn_strong, uniform_replay, repeat_2]
