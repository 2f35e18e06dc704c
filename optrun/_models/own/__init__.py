"""The user's `torch.nn.Module`: making it, trying it, and training it as a model."""
