"""Kernels over the item table: log-probabilities, top-p sampling, top-k and Max-Sim.

Each kernel's file has its plain formula, and a fast version that gets the same result from a few
tiled passes over the table, without holding all the logits. `backends/` implements those passes for
each kind of device, and `choice.py` picks among them. `head.py` defines the kernels' input.
"""
