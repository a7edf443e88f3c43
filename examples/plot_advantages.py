"""Plots which torques ACOff tries, and how its critic judges them. It needs matplotlib."""

import numpy as np
from matplotlib.figure import Figure

from sb3_extras import ACOff

model = ACOff("MlpPolicy", "Pendulum-v1", seed=0).learn(4_000)
analysis = model.analyze_actor(batch_size=400, n_action_samples=8)

speeds = np.repeat(analysis.observations[:, 2], 8)
limit = np.quantile(abs(analysis.advantages), 0.95)
figure = Figure(layout="constrained")
axes = figure.subplots()
dots = axes.scatter(
    speeds, analysis.actions, 6, analysis.advantages, cmap="coolwarm", vmin=-limit, vmax=limit
)
axes.set(xlabel="angular velocity", ylabel="sampled torque")
figure.colorbar(dots, label="advantage")
figure.savefig("advantages.png")
print("Wrote advantages.png")
