# RL Zoo settings for DelayedTD3. Arguments that an entry leaves out keep the class's defaults.

# Carried over: the preset.
default:
  n_timesteps: 1_000_000
  policy: MlpPolicy
  preset: strong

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

# Carried over: the preset, which walks within 50k steps.
BipedalWalker-v3:
  n_timesteps: 1_000_000
  policy: MlpPolicy
  preset: strong

# Carried over from the zoo's TD3 settings.
BipedalWalkerHardcore-v3:
  n_timesteps: 10_000_000
  policy: MlpPolicy
  learning_rate: lin_7e-4
  learning_starts: 10_000
  policy_kwargs: {net_arch: [400, 300]}

# Tuned for the v4 env's first 100k steps only: the preset.
HalfCheetah-v4: &mujoco
  n_timesteps: 1_000_000
  policy: MlpPolicy
  preset: strong

# Tuned for the v4 env's first 100k steps only: the preset.
Ant-v4:
  <<: *mujoco

# Tuned for the v4 env's first 100k steps only: the preset.
Hopper-v4:
  <<: *mujoco

# Tuned for the v4 env's first 100k steps only: the preset.
Walker2d-v4:
  <<: *mujoco

# Tuned for the v4 env's first 100k steps only: the preset.
Humanoid-v4:
  <<: *mujoco
  n_timesteps: 2_000_000

# Tuned for the v4 env's first 100k steps only: the preset.
HalfCheetah-v5:
  <<: *mujoco

# Tuned for the v4 env's first 100k steps only: the preset.
Ant-v5:
  <<: *mujoco

# Tuned for the v4 env's first 100k steps only: the preset.
Hopper-v5:
  <<: *mujoco

# Tuned for the v4 env's first 100k steps only: the preset.
Walker2d-v5:
  <<: *mujoco

# Tuned for the v4 env's first 100k steps only: the preset.
Humanoid-v5:
  <<: *mujoco
  n_timesteps: 2_000_000

# Carried over from the zoo's TD3 settings for v4.
Swimmer-v4: &swimmer
  n_timesteps: 1_000_000
  policy: MlpPolicy
  gamma: 0.9999
  learning_starts: 10_000
  policy_kwargs: {net_arch: [400, 300]}

# Carried over from the zoo's TD3 settings for v4.
Swimmer-v5:
  <<: *swimmer
