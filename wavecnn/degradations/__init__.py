"""Noise, low-dose and sparse-view degradations, for the simulators and the trainer."""
