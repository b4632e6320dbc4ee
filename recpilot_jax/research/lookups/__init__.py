"""The `lookup` tool: SQL that an LLM assembles from listed options, so that it is always valid.

`columns` describes the tables, `mentions` finds the filters that a question can mean, `cues`
narrows the options by keywords, `query` turns the chosen ones into SQL, and `findings` states the
result in a sentence.
"""
