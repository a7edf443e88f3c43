# RL Zoo settings for PERDQN. Arguments that an entry leaves out keep the class's defaults.

# Carried over: the class's defaults.
default:
  n_timesteps: 1_000_000
  policy: MlpPolicy

# Carried over from the zoo's DQN settings.
CartPole-v1:
  n_timesteps: 50_000
  policy: MlpPolicy
  learning_rate: 2.3e-3
  batch_size: 64
  buffer_size: 100_000
  learning_starts: 1_000
  gamma: 0.99
  target_update_interval: 10
  train_freq: 256
  gradient_steps: 128
  exploration_fraction: 0.16
  exploration_final_eps: 0.04
  policy_kwargs: {net_arch: [256, 256]}

# Carried over from the zoo's DQN settings.
Acrobot-v1:
  n_timesteps: 100_000
  policy: MlpPolicy
  learning_rate: 6.3e-4
  batch_size: 128
  buffer_size: 50_000
  learning_starts: 0
  gamma: 0.99
  target_update_interval: 250
  train_freq: 4
  gradient_steps: -1
  exploration_fraction: 0.12
  exploration_final_eps: 0.1
  policy_kwargs: {net_arch: [256, 256]}

# Carried over from the zoo's DQN settings.
MountainCar-v0:
  n_timesteps: 120_000
  policy: MlpPolicy
  learning_rate: 4.0e-3
  batch_size: 128
  buffer_size: 10_000
  learning_starts: 1_000
  gamma: 0.98
  target_update_interval: 600
  train_freq: 16
  gradient_steps: 8
  exploration_fraction: 0.2
  exploration_final_eps: 0.07
  policy_kwargs: {net_arch: [256, 256]}

# Carried over from the zoo's DQN settings.
LunarLander-v3:
  n_timesteps: 100_000
  policy: MlpPolicy
  learning_rate: 6.3e-4
  batch_size: 128
  buffer_size: 50_000
  learning_starts: 0
  gamma: 0.99
  target_update_interval: 250
  train_freq: 4
  gradient_steps: -1
  exploration_fraction: 0.12
  exploration_final_eps: 0.1
  policy_kwargs: {net_arch: [256, 256]}

# Carried over from the zoo's DQN settings.
atari:
  n_timesteps: 10_000_000
  policy: CnnPolicy
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  learning_rate: 1.0e-4
  buffer_size: 100_000
  learning_starts: 100_000
  batch_size: 32
  train_freq: 4
  target_update_interval: 1_000
  exploration_fraction: 0.1
  exploration_final_eps: 0.01
