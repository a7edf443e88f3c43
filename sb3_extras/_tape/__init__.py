"""Records a function of tensors once, lowers it to kernels, and replays it. It knows no RL."""
