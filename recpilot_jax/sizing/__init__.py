"""Estimates training's memory and inter-chip traffic on a pod, by compiling for absent devices."""
