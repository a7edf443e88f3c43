"""Adds a term to the actor's loss, which keeps actions small, and still runs on the fast path."""

from sb3_extras import DelayedTD3


class GentleTD3(DelayedTD3):
    def actor_loss(self, batch):
        effort = self.actor(batch.observations).square().mean()
        return super().actor_loss(batch) + 0.1 * effort


# With backend="fused" you give your word that the loss is a function of its tensors.
model = GentleTD3("MlpPolicy", "Pendulum-v1", backend="fused", verbose=1).learn(15_000)
