"""Attacks on f and on G: upper bounds on robustness, to set beside the certified lower ones."""
