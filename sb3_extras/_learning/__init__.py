"""What the updates share: the batch, losses, steps and the choice of backend."""
