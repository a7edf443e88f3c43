# RL Zoo settings for ACOff. Arguments that an entry leaves out keep the class's defaults.

# Carried over: the preset.
default:
  n_timesteps: 1_000_000
  policy: MlpPolicy
  preset: strong

# Tuned.
CartPole-v1:
  n_timesteps: 50_000
  policy: MlpPolicy
  learning_rate: lin_2e-3
  train_freq: 4
  n_action_samples: all
  n_steps: 10
  target_entropy: 0.55

# Tuned.
Acrobot-v1:
  n_timesteps: 100_000
  policy: MlpPolicy
  learning_rate: lin_2e-3
  train_freq: 4
  n_action_samples: all
  n_steps: 5
  normalize_observations: false
  noise_correlation: 0.8

# Tuned. Held actions find the goal.
MountainCar-v0:
  n_timesteps: 120_000
  policy: MlpPolicy
  learning_rate: lin_2e-3
  learning_starts: 10_000
  random_steps: 20_000
  action_repeat: 12
  train_freq: 4
  n_action_samples: all
  n_steps: 5
  prioritized_replay: true

# Tuned.
Pendulum-v1:
  n_timesteps: 20_000
  policy: MlpPolicy
  learning_rate: lin_3e-3
  tau: 0.02
  n_steps: 1

# Tuned: the preset, whose held warm-up finds the goal.
MountainCarContinuous-v0:
  n_timesteps: 50_000
  policy: MlpPolicy
  preset: strong

# Tuned.
LunarLander-v3:
  n_timesteps: 200_000
  policy: MlpPolicy
  gamma: 0.995
  learning_rate: lin_1.5e-3

# Carried over from the zoo's SAC settings.
LunarLanderContinuous-v3:
  n_timesteps: 500_000
  policy: MlpPolicy
  learning_rate: lin_7.3e-4
  batch_size: 256
  learning_starts: 10_000
  policy_kwargs: {net_arch: [400, 300]}

# Tuned for the first 50k steps only: the preset, without its values for small bodies.
BipedalWalker-v3:
  n_timesteps: 500_000
  policy: MlpPolicy
  preset: strong
  learning_rate_decay: 0.0
  replay_recency: 0.0
  random_episodes: 0
  noise_correlation: 0.0

# Carried over from the zoo's SAC settings, without the entropy coefficient.
BipedalWalkerHardcore-v3:
  n_timesteps: 10_000_000
  policy: MlpPolicy
  learning_rate: lin_7.3e-4
  batch_size: 256
  learning_starts: 10_000
  policy_kwargs: {net_arch: [400, 300]}

# Tuned for the v4 env's first 300k steps at most: the preset.
HalfCheetah-v4: &mujoco
  n_timesteps: 1_000_000
  policy: MlpPolicy
  preset: strong

# Tuned for the v4 env's first 300k steps at most: the preset.
Ant-v4:
  <<: *mujoco

# Tuned for the v4 env's first 300k steps at most: the preset.
Hopper-v4:
  <<: *mujoco

# Tuned for the v4 env's first 300k steps at most: the preset.
Walker2d-v4:
  <<: *mujoco

# Tuned for the v4 env's first 300k steps at most: the preset.
Humanoid-v4:
  <<: *mujoco
  n_timesteps: 2_000_000

# Tuned for the v4 env's first 300k steps at most: the preset.
HalfCheetah-v5:
  <<: *mujoco

# Tuned for the v4 env's first 300k steps at most: the preset.
Ant-v5:
  <<: *mujoco

# Tuned for the v4 env's first 300k steps at most: the preset.
Hopper-v5:
  <<: *mujoco

# Tuned for the v4 env's first 300k steps at most: the preset.
Walker2d-v5:
  <<: *mujoco

# Tuned for the v4 env's first 300k steps at most: the preset.
Humanoid-v5:
  <<: *mujoco
  n_timesteps: 2_000_000

# Carried over from the zoo's SAC settings for v4.
Swimmer-v4: &swimmer
  n_timesteps: 1_000_000
  policy: MlpPolicy
  learning_rate: 3.0e-4
  batch_size: 256
  tau: 0.005
  gamma: 0.999
  learning_starts: 10_000
  policy_kwargs: {net_arch: [256, 256]}

# Carried over from the zoo's SAC settings for v4.
Swimmer-v5:
  <<: *swimmer

# Carried over from the zoo's DQN settings, where they apply.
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
