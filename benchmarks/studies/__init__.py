"""The studies of `quality.py`. Each keeps its measurements in a folder, and does not redo them."""
