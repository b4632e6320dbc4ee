"""The back ends, which implement the passes over the item table for each kind of device."""
