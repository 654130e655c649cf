"""Spawned processes that run the user's own Python on all of a rank's cores.

They only save time. Whatever a worker cannot do exactly as the rank would, such as raise, print or change a variable,
it leaves to the rank.
"""
