"""PPO: its rollout, its update, and the parts of the update that are optional."""
