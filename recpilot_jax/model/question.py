"""The name under which `user_histories` imports `RequestContext`."""

from recpilot_jax.model.context import RequestContext

Question = RequestContext
