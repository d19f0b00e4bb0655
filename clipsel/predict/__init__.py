"""From a mask to answers, in numpy alone, so that answering never imports torch.

Shapes: N rows, D dimensions, C classes, P pairs of classes, K kept dimensions.
"""
