# Each bar is the mean return of the env's own `rule`, on the same 30 episodes.
seeds: [800, 801, 802]
steps: 30000
evaluations: 6
final_episodes: 30
first_episode_seed: 10000

checks:
  stock: {algorithm: acoff, zoo: false, env: sb3_extras/Stock-v0, bar: 6531.5}
  stock-discrete: {algorithm: acoff, zoo: false, env: sb3_extras/StockDiscrete-v0, bar: 6531.5}
  battery: {algorithm: acoff, zoo: false, env: sb3_extras/Battery-v0, bar: 751.2}
  tank: {algorithm: acoff, zoo: false, env: sb3_extras/Tank-v0, bar: -535.9}
