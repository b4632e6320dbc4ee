"""The five tasks of the RecMind paper, on which the research agent is measured."""
