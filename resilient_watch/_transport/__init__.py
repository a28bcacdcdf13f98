"""Carries out the steps of a state machine. The two drivers have matching files."""
