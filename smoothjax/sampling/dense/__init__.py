"""The sampler that draws the pre-activations of dense layers, and never builds their noisy weights.

Given a layer's input h, kernel noise s_W and bias noise s_b, each pre-activation is

    hW + b + sqrt(s_W^2 |h|^2 + s_b^2) z,    z standard normal,

independently for each unit. `analysis` finds the layers of any model for which that is exact,
`entry` handles the layer that meets the input, and `sampler` draws the votes.
"""

from smoothjax.sampling.dense.sampler import Dense

__all__ = ["Dense"]
