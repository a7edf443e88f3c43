"""Adds prioritized replay to an algorithm of one's own: here, to stock DQN."""

import torch
from stable_baselines3 import DQN
from torch.nn.functional import huber_loss

from sb3_extras import PrioritizedReplayBuffer


class PrioritizedDQN(DQN):
    def train(self, gradient_steps, batch_size=32):
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        self.replay_buffer.beta = 1 - 0.6 * max(self._current_progress_remaining, 0)
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
            with torch.no_grad():
                next_values = self.q_net_target(batch.next_observations).amax(1, keepdim=True)
                targets = batch.rewards + (1 - batch.dones) * self.gamma * next_values
            values = self.q_net(batch.observations).gather(1, batch.actions)
            loss = (batch.weights * huber_loss(values, targets, reduction="none")).mean()
            self.policy.optimizer.zero_grad()
            loss.backward()
            self.policy.optimizer.step()
            self.replay_buffer.update_priorities(batch.indices, values - targets)
        self._n_updates += gradient_steps


model = PrioritizedDQN(
    "MlpPolicy",
    "CartPole-v1",
    learning_rate=1e-3,
    target_update_interval=250,
    replay_buffer_class=PrioritizedReplayBuffer,
    replay_buffer_kwargs={"alpha": 0.6},
    verbose=1,
).learn(30_000, log_interval=100)
