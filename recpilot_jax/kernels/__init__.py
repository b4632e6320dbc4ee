"""The work over the item table. Each file has a plain formula and the fast form that equals it."""
