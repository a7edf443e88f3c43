"""ACOff swings up the pendulum with its default arguments. Random play scores about -1,200."""

from stable_baselines3.common.evaluation import evaluate_policy

from sb3_extras import ACOff

model = ACOff("MlpPolicy", "Pendulum-v1", seed=0).learn(10_000, progress_bar=True)
mean, std = evaluate_policy(model, model.get_env(), n_eval_episodes=10)
print(f"Mean return over 10 episodes: {mean:.0f} +/- {std:.0f} (above -250 counts as solved)")
