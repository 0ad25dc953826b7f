"""Continuous-control policies and algorithms for Stable-Baselines3."""
