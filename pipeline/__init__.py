"""Graphs of stages, their keys, the one executor, and pools of workers."""
