# ACOff's defaults on three problems of operations in raw units, against each env's own rule.
seeds: [1100, 1101, 1102]
steps: 30000
evaluations: 1
final_episodes: 30
first_episode_seed: 10000

checks:
  stock: &default {algorithm: acoff, zoo: false, env: sb3_extras/Stock-v0, bar: rule}
  stock-discrete: {<<: *default, env: sb3_extras/StockDiscrete-v0}
  battery: {<<: *default, env: sb3_extras/Battery-v0}
  tank: {<<: *default, env: sb3_extras/Tank-v0}
