"""What tells classes apart, in words. numpy only.

In shapes, U counts a sample's rows, C classes, D dimensions, F features or words, and P shuffles.
"""
