"""Turns labelled vectors into a mask and its held-out figures, in torch.

Shapes: N rows, D dimensions, C classes, P pairs of classes, K kept dimensions.
"""
