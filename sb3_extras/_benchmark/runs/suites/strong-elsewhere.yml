# Each class's strong preset against its defaults, away from the five MuJoCo envs.
seeds: [20, 21, 22]
evaluations: 8
episodes: 3
final_episodes: 10

variants:
  acoff_strong: {algorithm: acoff, zoo: false, settings: {preset: strong}}
  per_dqn_strong: {algorithm: per_dqn, zoo: false, settings: {preset: strong}}
  delayed_td3_strong: {algorithm: delayed_td3, zoo: false, settings: {preset: strong}}
  ou_ddpg_strong: {algorithm: ou_ddpg, zoo: false, settings: {preset: strong}}
  acoff_defaults: {algorithm: acoff, zoo: false}
  per_dqn_defaults: {algorithm: per_dqn, zoo: false}
  delayed_td3_defaults: {algorithm: delayed_td3, zoo: false}
  ou_ddpg_defaults: {algorithm: ou_ddpg, zoo: false}

envs:
  LunarLander-v3:
    steps: 100000
    algorithms: &discrete [per_dqn_strong, per_dqn_defaults, acoff_strong, acoff_defaults]
    # Values that were chosen with seeds 20-22 known have seeds of their own.
    seeds: &seeds {acoff_strong: [23, 24, 25], others: [20, 21, 22]}
  Acrobot-v1: {steps: 40000, algorithms: *discrete, seeds: *seeds}
  CartPole-v1: {steps: 40000, algorithms: *discrete, seeds: *seeds}
  MountainCar-v0: {steps: 40000, algorithms: *discrete, seeds: *seeds}
  FrozenLake-v1: &table
    steps: 20000
    algorithms: *discrete
    final_episodes: 100
    seeds: {acoff_strong: [23, 24, 25], per_dqn_strong: [23, 24, 25], others: [20, 21, 22]}
  FrozenLake8x8-v1: {<<: *table, steps: 40000}
  Taxi-v4: {<<: *table, steps: 30000}
  BipedalWalker-v3:
    steps: 50000
    seeds:
      acoff_strong: [23, 24, 25]
      acoff_defaults: [20, 21, 22]
      acoff: [26, 27, 28]
      others: [20, 21, 22]
    algorithms:
      - acoff_strong
      - acoff_defaults
      - acoff  # The zoo's entry.
      - delayed_td3_strong
      - delayed_td3_defaults
      - ou_ddpg_strong
      - ou_ddpg_defaults
  LunarLanderContinuous-v3:
    steps: 30000
    algorithms: &box
      - acoff_strong
      - acoff_defaults
      - delayed_td3_strong
      - delayed_td3_defaults
      - ou_ddpg_strong
      - ou_ddpg_defaults
  Swimmer-v4: {steps: 20000, algorithms: *box}
  MountainCarContinuous-v0: {steps: 10000, algorithms: *box}
