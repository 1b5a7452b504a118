"""The training that the scripts at the published sigma start from."""

from typing import Any

from common.published import SIGMA
from smoothjax.training import Recipe


def adamw(objective: str, epochs: int, **options: Any) -> Recipe:
    """AdamW on a cosine schedule, under 2% weight noise, with these options of the objective."""
    return Recipe(
        sigma=SIGMA,
        weight_sigma="2%",
        epochs=epochs,
        batch_size=128,
        learning_rate=3e-3,
        optimizer="adamw",
        weight_decay=0.01,
        schedule="cosine",
        objective=objective,
        objective_options=options,
    )
