"""Write a trained policy as a file that runs without SB3 or this package."""

from sb3_gauss.export.api import export_policy

__all__ = ["export_policy"]
