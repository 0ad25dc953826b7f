"""The ``nn.Module`` parts that the policies are made of. Private."""
