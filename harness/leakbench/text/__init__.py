"""Turns results into sentences, tables and plots. It is the last step, and nothing reads its text back."""
