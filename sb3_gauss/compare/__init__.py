"""Compare arms over environments and seeds: ``run`` does a ``study`` into a ``folder``, which ``report`` reads."""
