"""``train --resume``: checkpoints, and jobs that survive being stopped."""
