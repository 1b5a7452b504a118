"""Devices and hosts, under their released import path."""

from smoothjax.backend.devices import count, describe, initialize, is_writer, on_cpu

__all__ = ["count", "describe", "initialize", "is_writer", "on_cpu"]
