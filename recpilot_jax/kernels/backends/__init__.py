"""The passes over the table, once for each kind of device."""
