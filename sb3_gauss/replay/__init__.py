"""What an off-policy model learns from: its replay buffer, and demonstrations."""
