"""Support for environments that SB3 refuses: a Gymnasium ``VectorEnv``, and infinite action bounds."""
