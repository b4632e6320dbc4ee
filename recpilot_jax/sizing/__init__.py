"""Estimates of a run's memory and traffic on a pod, from compiling it for absent devices."""
