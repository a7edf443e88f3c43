# What a user gets who passes no arguments, on both sides.
# Our settings were tuned after seeds 0-4 had been seen. Stock's never were.
seeds:
  acoff: &fresh [10, 11, 12, 13, 14]
  per_dqn: *fresh
  delayed_td3: *fresh
  ou_ddpg: *fresh
  others: 5

variants:
  dqn_defaults: {algorithm: dqn, zoo: false}
  sac_defaults: {algorithm: sac, zoo: false}
  td3_defaults: {algorithm: td3, zoo: false}
  ddpg_defaults: {algorithm: ddpg, zoo: false}
  per_dqn_defaults: {algorithm: per_dqn, zoo: false}
  acoff_defaults: {algorithm: acoff, zoo: false}
  delayed_td3_defaults: {algorithm: delayed_td3, zoo: false}
  ou_ddpg_defaults: {algorithm: ou_ddpg, zoo: false}

envs:
  CartPole-v1:
    steps: 50000
    algorithms: &discrete [dqn_defaults, per_dqn_defaults, acoff_defaults]
  Acrobot-v1:
    steps: 100000
    algorithms: *discrete
  Pendulum-v1:
    steps: 20000
    algorithms:
      - sac_defaults
      - td3_defaults
      - ddpg_defaults
      - acoff_defaults
      - delayed_td3_defaults
      - ou_ddpg_defaults
