"""Noise, samplers, confidence bounds, radii and certificates."""
