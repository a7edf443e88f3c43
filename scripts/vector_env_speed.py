"""What collecting costs beyond the env's own time, with natively vectorised CartPole.

No update runs, and the network chooses every action. Times are CPU time, per stored transition.
"""

import argparse
import statistics
import time

import gymnasium as gym
import torch

from sb3_extras import PERDQN, ACOff


class Timed(gym.vector.VectorWrapper):
    seconds, transitions, n_ended = 0.0, 0, 0

    def step(self, actions):
        start = time.process_time()
        outcome = self.env.step(actions)
        self.transitions += self.num_envs - self.n_ended  # The others were only reset.
        self.n_ended = int((outcome[2] | outcome[3]).sum())
        self.seconds += time.process_time() - start
        return outcome


def microseconds(cls, callback, n_envs, steps, repeats):
    """The medians of the env's own time, and of all the rest."""
    env = Timed(gym.make_vec("CartPole-v1", n_envs, vectorization_mode="vector_entry_point"))
    options = {"target_update_interval": 10_000} if cls is PERDQN else {}
    model = cls("MlpPolicy", env, gradient_steps=0, random_steps=0, seed=0, **options)
    model.learn(50 * n_envs, callback)  # Compiles and records.
    own, rest = [], []
    for _ in range(repeats):
        env.seconds, env.transitions, start = 0.0, 0, time.process_time()
        model.learn(steps * n_envs, callback, reset_num_timesteps=False)
        rest.append((time.process_time() - start - env.seconds) / env.transitions)
        own.append(env.seconds / env.transitions)
    return 1e6 * statistics.median(own), 1e6 * statistics.median(rest)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=int, default=256)
    parser.add_argument("--steps", type=int, default=400, help="of the vector env, per repeat")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| Class | Callback | The env, µs | Collecting, µs |\n|---|---|---|---|")
    for cls in (PERDQN, ACOff):
        for callback in (None, lambda *_: True):
            own, rest = microseconds(cls, callback, options.envs, options.steps, options.repeats)
            print(f"| {cls.__name__} | {'yes' if callback else 'no'} | {own:.2f} | {rest:.2f} |")


if __name__ == "__main__":
    main()
