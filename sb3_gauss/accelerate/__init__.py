"""The training step, and compiling it with ``torch.compile``. No other folder uses a private name of torch."""
