"""The policy: a T5 network, its output head, the grammar of sessions, and sampling from them."""
