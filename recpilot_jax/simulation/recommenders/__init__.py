"""The recommenders that simulated shoppers can visit, behind the interface in `base.py`."""
