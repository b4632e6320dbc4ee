"""The exported model and its loader. They need neither the learner, Flax nor gin."""
