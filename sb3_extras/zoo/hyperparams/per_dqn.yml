# RL Zoo settings for PERDQN. Arguments that an entry leaves out keep the class's defaults.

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
  batch_size: 64
  train_freq: 2
  n_steps: 10
  exploration_final_eps: 0.1
  random_steps: 100
  tau: 1.0
  target_update_interval: 250
  policy_kwargs: {net_arch: [64, 64], layer_norm: false, n_atoms: 1}

# Tuned: the defaults.
Acrobot-v1:
  n_timesteps: 100_000
  policy: MlpPolicy

# Tuned. Held actions find the goal.
MountainCar-v0:
  n_timesteps: 120_000
  policy: MlpPolicy
  learning_rate: lin_2e-3
  batch_size: 64
  n_steps: 5
  ez_greedy: true
  exploration_final_eps: 0.02
  random_steps: 100
  tau: 1.0
  target_update_interval: 250
  policy_kwargs: {net_arch: [64, 64], layer_norm: false, n_atoms: 1}

# Tuned: the defaults.
LunarLander-v3:
  n_timesteps: 100_000
  policy: MlpPolicy

# Tuned, as one setting for the five games. They have no time limit, and a submarine that stays at
# the surface would never end an evaluation.
MinAtar/Asterix-v0: &minatar
  n_timesteps: 1_000_000
  policy: CnnPolicy
  env_kwargs: {max_episode_steps: 10_000}
  preset: strong
  learning_rate: lin_1e-3
  gamma: 0.97
  n_steps: 1

# Carried over: as for Asterix.
MinAtar/Breakout-v0: *minatar

# Carried over: as for Asterix.
MinAtar/Freeway-v0: *minatar

# Carried over: as for Asterix.
MinAtar/Seaquest-v0: *minatar

# Carried over: as for Asterix.
MinAtar/SpaceInvaders-v0: *minatar

# Carried over from MinAtar, with a lower rate for the larger network. It is a short run for a CPU:
# frames of 52x52 cost under a third of the usual 84x84.
PongNoFrameskip-v4:
  n_timesteps: 300_000
  policy: CnnPolicy
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper: {screen_size: 52}
  frame_stack: 4
  preset: strong
  learning_rate: lin_5e-4
  gamma: 0.97
  policy_kwargs: {features_extractor_kwargs: {features_dim: 256}}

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
