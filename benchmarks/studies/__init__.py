"""The parts of `quality.py`. Each keeps what it has measured in a folder, and does not redo it."""
