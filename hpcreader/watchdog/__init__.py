"""Noticing stalls and deaths, and ending the job."""
