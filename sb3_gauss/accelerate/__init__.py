"""The training step, and compiling it with ``torch.compile``. All but one use of torch's private names are here."""
