"""The work over the item table.

Each kernel's file has its plain formula, and the same result from a few passes over the table.
`backends/` has those passes for each kind of device, and `choice.py` picks among them.
"""
