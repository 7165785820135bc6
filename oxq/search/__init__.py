"""Searches sit above the flow: each proposes plans, has them written, and asks how they really run."""
