"""The research agent's `lookup` tool: always-valid SQL, which an LLM builds from listed options.

`columns` describes the tables, `mentions` finds the filters that a question can mean, `cues`
narrows the options by keywords, `query` turns the chosen ones into SQL, and `findings` states the
result in a sentence.
"""
