"""Explaining says in words what tells classes apart. It needs no torch.

In shapes, U counts a sample's rows, C classes, D dimensions, F features or words, and P shuffles.
"""
