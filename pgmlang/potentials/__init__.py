"""Kernels that multiply, marginalise, rescale and condition dense tables.

A table lies in a flat array. Its scope is an ascending list of variables, the last of them fastest,
and faster still come its *lanes*: one number for each row of evidence being answered at once.
"""
