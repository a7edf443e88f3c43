# RL Zoo settings for DelayedTD3. Arguments that an entry leaves out keep the class's defaults.

# Carried over: the class's defaults.
default:
  n_timesteps: 1_000_000
  policy: MlpPolicy

# Tuned.
Pendulum-v1:
  n_timesteps: 20_000
  policy: MlpPolicy
  learning_rate: lin_1e-3
  qf_learning_rate: lin_3e-3
  batch_size: 128
  gamma: 0.98
  tau: 0.02
  learning_starts: 500
  normalize_observations: true
  target_policy_noise: 0.1
  policy_kwargs: {net_arch: {pi: [64, 64], qf: [128, 128]}}

# Carried over from the zoo's TD3 settings.
MountainCarContinuous-v0:
  n_timesteps: 300_000
  policy: MlpPolicy
  noise_type: ornstein-uhlenbeck
  noise_std: 0.5
  policy_kwargs: {net_arch: [400, 300]}

# Carried over from the zoo's TD3 settings.
LunarLanderContinuous-v3:
  n_timesteps: 300_000
  policy: MlpPolicy
  gamma: 0.98
  buffer_size: 200_000
  learning_starts: 10_000
  policy_kwargs: {net_arch: [400, 300]}

# Carried over from the zoo's TD3 settings.
BipedalWalker-v3:
  n_timesteps: 1_000_000
  policy: MlpPolicy
  gamma: 0.98
  buffer_size: 200_000
  learning_starts: 10_000
  policy_kwargs: {net_arch: [400, 300]}

# Carried over from the zoo's TD3 settings.
BipedalWalkerHardcore-v3:
  n_timesteps: 10_000_000
  policy: MlpPolicy
  learning_rate: lin_7e-4
  learning_starts: 10_000
  policy_kwargs: {net_arch: [400, 300]}

# Tuned for the first 50k steps only.
HalfCheetah-v4:
  n_timesteps: 1_000_000
  policy: MlpPolicy
  learning_starts: 5_000
  batch_size: 128
  gamma: 0.98
  tau: 0.02
  normalize_observations: true
  policy_kwargs: {layer_norm: true, net_arch: [128, 128]}

# Tuned for the first 50k steps only.
Hopper-v4:
  n_timesteps: 1_000_000
  policy: MlpPolicy
  learning_starts: 1_000
  batch_size: 128
  n_steps: 5
  tau: 0.02
  normalize_observations: true
  noise_type: normal
  noise_std: 0.3
  policy_kwargs: {layer_norm: true, net_arch: [128, 128]}

# Carried over from the zoo's TD3 settings for v4.
Ant-v4: &mujoco
  n_timesteps: 1_000_000
  policy: MlpPolicy
  learning_starts: 10_000
  policy_kwargs: {net_arch: [400, 300]}

# Carried over from the zoo's TD3 settings for v4.
Walker2d-v4:
  <<: *mujoco

# Carried over from the zoo's TD3 settings for v4.
Humanoid-v4:
  <<: *mujoco
  n_timesteps: 2_000_000

# Carried over from the zoo's TD3 settings for v4.
Swimmer-v4:
  <<: *mujoco
  gamma: 0.9999

# Carried over from the zoo's TD3 settings for v4.
HalfCheetah-v5:
  <<: *mujoco

# Carried over from the zoo's TD3 settings for v4.
Ant-v5:
  <<: *mujoco

# Carried over from the zoo's TD3 settings for v4.
Hopper-v5:
  <<: *mujoco

# Carried over from the zoo's TD3 settings for v4.
Walker2d-v5:
  <<: *mujoco

# Carried over from the zoo's TD3 settings for v4.
Humanoid-v5:
  <<: *mujoco
  n_timesteps: 2_000_000

# Carried over from the zoo's TD3 settings for v4.
Swimmer-v5:
  <<: *mujoco
  gamma: 0.9999
