# Each variant changes one thing in a zoo entry. Report it with `--include` and the results of
# `standard`, which hold the unchanged entries.
# Our settings were tuned after seeds 0-4 had been seen. Stock's never were.
seeds:
  acoff: &fresh [10, 11, 12, 13, 14]
  per_dqn: *fresh
  delayed_td3: *fresh
  ou_ddpg: *fresh
  others: 5

variants:
  uniform_replay: {algorithm: per_dqn, settings: {prioritized_replay: false}}
  one_step: {algorithm: per_dqn, settings: {n_steps: 1}}
  no_holds: {algorithm: per_dqn, settings: {ez_greedy: false}}
  repeat_4: {algorithm: per_dqn, settings: {ez_greedy: false, action_repeat: 4}}
  no_baseline: {algorithm: acoff, settings: {baseline: null}}
  no_delay: {algorithm: delayed_td3, settings: {policy_delay: 1}}
  bursts_of_200: {algorithm: delayed_td3, settings: {train_freq: 200, gradient_steps: 200}}
  no_noise_decay: {algorithm: ou_ddpg, settings: {noise_decay: 0}}

envs:
  CartPole-v1:
    steps: 50000
    algorithms: [uniform_replay, one_step]
  MountainCar-v0:
    steps: 120000
    algorithms: [uniform_replay, one_step, no_holds, repeat_4]
  Pendulum-v1:
    steps: 20000
    algorithms: [no_baseline, no_delay, bursts_of_200, no_noise_decay]
  MountainCarContinuous-v0:
    steps: 30000
    algorithms: [ou_ddpg, no_noise_decay]
  LunarLander-v3:
    steps: 100000
    algorithms: [uniform_replay]
  HalfCheetah-v4:
    seeds: [60, 61, 62, 63, 64]  # As in `standard`.
    steps: 50000
    algorithms: [no_baseline]
    episodes: 5
    final_episodes: 10
