# ACOff with no arguments on the shop of mixed_actions.py. In a clone:
#   python -m sb3_extras benchmark examples/shop.yml --gym-packages examples.mixed_actions --out results/shop
seeds: [1100, 1101, 1102, 1103, 1104]
evaluations: 1
final_episodes: 50

checks:
  acoff-shop: {algorithm: acoff, zoo: false, env: Shop-v0, steps: 20000, bar: 90}
