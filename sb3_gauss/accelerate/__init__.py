"""Speed: the training step under torch's compiler. No other folder uses a private name of torch."""
