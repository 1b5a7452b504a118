"""Models on disk: our own folders, those that ship, and PyTorch's weight files."""
