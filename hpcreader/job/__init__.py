"""Wires the other packages into a job. Start reading at opening.py."""
