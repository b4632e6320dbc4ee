"""Kernels over the item table: log-probabilities, top-p sampling, top-k and Max-Sim.

Each kernel's file has its plain formula, and a fast version that gets the same result from a few
passes over the table. `backends/` implements those passes for each kind of device, and `choice.py`
picks among them.
"""
