"""Presents library releases to airspeed velocity as commits, and keeps the history of their results."""
