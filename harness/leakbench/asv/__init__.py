"""Adapts the history to airspeed velocity, which sees library releases as commits."""
