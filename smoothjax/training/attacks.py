"""The attacks, under their released import path."""

from smoothjax.attacks.base import AttackedAccuracy, attack_base, attacked_accuracy
from smoothjax.attacks.gradient import fgm, pgd

__all__ = ["AttackedAccuracy", "attack_base", "attacked_accuracy", "fgm", "pgd"]
