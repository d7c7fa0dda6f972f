"""Event tables of any size, as sparse tensors.

``sources`` finds a table's parts, and each format gives them as ``pieces`` of columns. ``scan`` takes the pieces once,
and numbers each column's distinct cells. What those mean is settled afterwards, in ``modes`` and ``values``, and
``tensor`` then puts the rows on their labels.
"""
