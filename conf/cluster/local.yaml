# Train on this machine.
backend: local
