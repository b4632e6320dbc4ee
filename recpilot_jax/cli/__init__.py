"""The edge of the commands: flags, gin, and what a person sees in the terminal."""
