"""What every HTML page shares: the template environment, the base style and charts."""
