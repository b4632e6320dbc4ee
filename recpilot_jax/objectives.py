"""The public interface for writing an RL objective. See docs/objectives.md."""

from recpilot_jax.learner.objective import Groups, SessionLosses

__all__ = ["Groups", "SessionLosses"]
