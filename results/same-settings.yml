# Stock DQN with all of the settings of PERDQN's entry that it has an argument for.
seeds: 5

variants:
  dqn_as_ours:
    algorithm: dqn
    zoo: false
    settings:
      batch_size: 64
      train_freq: 2
      target_update_interval: 250
      policy_kwargs: {net_arch: [64, 64]}
      learning_rate: lin_2e-3
      n_steps: 10
      exploration_final_eps: 0.1

envs:
  CartPole-v1: {steps: 50000, algorithms: [dqn_as_ours]}
