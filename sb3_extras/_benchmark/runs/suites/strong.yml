# The strong preset on the five envs whose curves SAC, CrossQ, XQC and FlashSAC have published.
seeds: 3
steps: 100000
algorithms: [acoff_strong, delayed_td3_strong]
evaluations: 10
episodes: 5
final_episodes: 10

variants:
  acoff_strong: {algorithm: acoff, zoo: false, settings: {preset: strong}}
  delayed_td3_strong: {algorithm: delayed_td3, zoo: false, settings: {preset: strong}}

envs:
  HalfCheetah-v4:
  Hopper-v4:
  Walker2d-v4:
  Ant-v4:
  Humanoid-v4:
