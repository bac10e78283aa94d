"""Lower and upper bounds on the log density of simulated outcomes.

For every goal, EIG = E[log p(y | g) - log p(y)], where `g` is all the parameters, the targets or
a future outcome, and both densities are also conditional on any data. Each density is an integral.
The log of an unbiased estimate of it is too low on average; with the draw that generated the
outcome among the inner draws, it is too high. `Bounds` keeps the two apart.
"""
